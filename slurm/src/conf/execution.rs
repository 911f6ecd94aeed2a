//! How jobs are run: the site's programs around them, and the defaults of their steps.

use muster_proto::{Seconds, UNLIMITED, pb};

use super::Error;
use super::report::Report;
use super::setting::{LONG, SHORT, Section, Setting};

/// The resource limits that a job can take from its submitter.
pub const RESOURCE_LIMITS: [&str; 10] =
    ["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"];

/// Each line with one of these keys adds a program, where other keys would replace their values.
pub const REPEATABLE: [&str; 4] = ["Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld"];

pub fn read(
    settings: &Section,
    confinement: pb::ConfinementConfig,
    report: &mut Report,
) -> Result<pb::ExecutionConfig, Error> {
    let timeout = settings.read("PrologEpilogTimeout", script_timeout)?.unwrap_or(UNLIMITED);
    let login_timeout = settings.number("GetEnvTimeout", 0..=SHORT)?;
    if let (Some(0), Some(setting)) = (login_timeout, settings.get("GetEnvTimeout")) {
        report.warn(setting.error("there is no cache of environments to use instead, so the default applies"));
    }
    Ok(pb::ExecutionConfig {
        confinement: Some(confinement),
        steps: Some(steps(settings, report)?),
        prolog: programs(settings, "Prolog", report),
        epilog: programs(settings, "Epilog", report),
        task_prolog: program(settings, "TaskProlog", report),
        task_epilog: program(settings, "TaskEpilog", report),
        controller_prolog: programs(settings, "PrologSlurmctld", report),
        controller_epilog: programs(settings, "EpilogSlurmctld", report),
        prolog_timeout: settings.read("PrologTimeout", script_timeout)?.unwrap_or(timeout),
        epilog_timeout: settings.read("EpilogTimeout", script_timeout)?.unwrap_or(timeout),
        serial_prologs: settings.has("PrologFlags", "Serial"),
        health_check: Some(health_check(settings, report)?),
        reboot_program: program(settings, "RebootProgram", report),
        reboot_timeout: settings.amount("ResumeTimeout", 0..=SHORT)?.unwrap_or(60),
        mail_program: settings.get("MailProg").map_or("/bin/mail".into(), |setting| path(setting, report)),
        mail_domain: settings.text("MailDomain").unwrap_or_default().to_owned(),
        unkillable_timeout: settings.amount("UnkillableStepTimeout", 0..=SHORT)?.unwrap_or(60),
        unkillable_program: program(settings, "UnkillableStepProgram", report),
        propagated_limits: propagated_limits(settings, report)?,
        login_timeout: login_timeout.filter(|&seconds| seconds > 0).unwrap_or(2),
        use_pam: settings.flag("UsePAM")?.unwrap_or(false),
        sample_interval: sample_interval(settings, report)?,
        warn_preempted: settings.has("PreemptParameters", "send_user_signal")
            || settings.has("SlurmctldParameters", "preempt_send_user_signal"),
    })
}

/// `JobAcctGatherFrequency` lists `KIND=SECONDS`, where a bare number is for tasks.
fn sample_interval(settings: &Section, report: &mut Report) -> Result<Option<Seconds>, Error> {
    let mut interval = None;
    if let Some(list) = settings.get("JobAcctGatherFrequency") {
        for item in list.items() {
            let (kind, seconds) = item.split_once('=').unwrap_or(("task", item));
            let kinds = [("task", true), ("energy", false), ("network", false), ("filesystem", false)];
            let (is_for_tasks, seconds) = (list.part(kind).choice(&kinds)?, list.part(seconds).number(0..=LONG)?);
            if is_for_tasks {
                interval = Some(seconds);
            } else if seconds > 0 {
                report.warn(list.part(item).error("not supported: only tasks are sampled"));
            }
        }
    }
    Ok(if settings.has("JobAcctGatherType", "none") { Some(0) } else { interval })
}

fn path(setting: &Setting, report: &mut Report) -> String {
    if !setting.value.is_empty() && !setting.value.starts_with('/') {
        report.warn(setting.error("this is not an absolute path, so the program may not be found"));
    }
    setting.value.to_string()
}

pub fn program(settings: &Section, key: &str, report: &mut Report) -> String {
    settings.get(key).map(|setting| path(setting, report)).unwrap_or_default()
}

fn programs(settings: &Section, key: &str, report: &mut Report) -> Vec<String> {
    settings.every(key).map(|setting| path(setting, report)).filter(|path| !path.is_empty()).collect()
}

/// Slurm shows "for ever" as 65534, and sites copy that into their files.
fn script_timeout(setting: &Setting) -> Result<Seconds, Error> {
    Ok(setting.limit(u32::from(u16::MAX))?.filter(|&seconds| seconds <= SHORT).unwrap_or(UNLIMITED))
}

/// `OverTimeLimit`, which is in minutes.
pub fn over_time(setting: &Setting) -> Result<Seconds, Error> {
    if setting.is_unlimited() { Ok(UNLIMITED) } else { Ok(60 * setting.number(0..=SHORT)?) }
}

fn health_check(settings: &Section, report: &mut Report) -> Result<pb::HealthCheckConfig, Error> {
    let has = |word| settings.has("HealthCheckNodeState", word);
    let (idle, mixed, allocated) = (has("IDLE") || has("NONDRAINED_IDLE"), has("MIXED"), has("ALLOC"));
    let any = has("ANY") || !(idle || mixed || allocated);
    let interval = settings.amount("HealthCheckInterval", 0..=SHORT)?;
    Ok(pb::HealthCheckConfig {
        program: program(settings, "HealthCheckProgram", report),
        interval: interval.filter(|_| !has("START_ONLY") && !has("REBOOT_ONLY")).unwrap_or(0),
        when_idle: any || idle,
        when_mixed: any || mixed,
        when_allocated: any || allocated,
        timeout: settings.amount("HealthCheckTimeout", 0..=SHORT)?.filter(|&seconds| seconds > 0),
    })
}

fn propagated_limits(settings: &Section, report: &mut Report) -> Result<Vec<String>, Error> {
    let listed = settings.read("PropagateResourceLimits", named_limits)?;
    let excepted = settings.read("PropagateResourceLimitsExcept", named_limits)?;
    if let (Some(setting), Some(_)) = (settings.get("PropagateResourceLimits"), &excepted) {
        report.warn(setting.error("it has no effect beside PropagateResourceLimitsExcept"));
    }
    let is_propagated = |name: &&str| match (&excepted, &listed) {
        (Some(excepted), _) => !excepted.contains(name),
        (None, listed) => listed.as_ref().is_none_or(|listed| listed.contains(name)),
    };
    Ok(RESOURCE_LIMITS.into_iter().filter(is_propagated).map(str::to_owned).collect())
}

fn named_limits(list: &Setting) -> Result<Vec<&'static str>, Error> {
    if list.is("ALL") {
        return Ok(RESOURCE_LIMITS.into());
    }
    let choices = RESOURCE_LIMITS.map(|name| (name, name));
    let names = list.items().filter(|_| !list.is("NONE"));
    names.map(|name| list.part(name.to_ascii_uppercase().trim_start_matches("RLIMIT_")).choice(&choices)).collect()
}

fn steps(settings: &Section, report: &mut Report) -> Result<pb::StepConfig, Error> {
    let options = settings.text("InteractiveStepOptions").unwrap_or("--interactive --preserve-env --pty $SHELL");
    Ok(pb::StepConfig {
        default_mpi: settings.get("MpiDefault").map_or(pb::Mpi::None, mpi).into(),
        ports: settings.get("SrunPortRange").filter(|range| !range.is("0-0")).map(port_range).transpose()?,
        interactive_step: settings.has("LaunchParameters", "use_interactive_step"),
        interactive_step_options: options.to_owned(),
        kill_on_bad_exit: settings.flag("KillOnBadExit")?.unwrap_or(false),
        wait_time: settings.amount("WaitTime", 0..=SHORT)?.unwrap_or(0),
        max_steps: settings.amount("MaxStepCount", 1..=LONG)?.unwrap_or(40_000),
        prolog: program(settings, "SrunProlog", report),
        epilog: program(settings, "SrunEpilog", report),
        inactive_limit: settings.limit("InactiveLimit", u32::from(u16::MAX))?.flatten().unwrap_or(0),
        append_output: settings.flag("JobFileAppend")?.unwrap_or(false),
    })
}

fn mpi(setting: &Setting) -> pb::Mpi {
    match setting.words().next().map(|(name, _)| name.to_ascii_lowercase()).as_deref() {
        Some("pmi2") => pb::Mpi::Pmi2,
        Some(name) if name.starts_with("pmix") => pb::Mpi::Pmix,
        _ => pb::Mpi::None,
    }
}

fn port_range(setting: &Setting) -> Result<pb::PortRange, Error> {
    let (first, last) = setting.value.split_once('-').ok_or_else(|| setting.error("expected FIRST-LAST"))?;
    let (first, last) = (setting.part(first).port()?, setting.part(last).port()?);
    if first <= last { Ok(pb::PortRange { first, last }) } else { Err(setting.error("the range must rise")) }
}
