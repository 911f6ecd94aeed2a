//! What `MailProg` is called with. Its subject is Slurm's, which sites' mail scripts take apart.

use itertools::Itertools;
use muster_proto::pb::{self, JobState, MailKind};
use muster_slurm::output::job::state_names;
use muster_slurm::output::text::{clean, elapsed, long_duration};

use super::variables::{Variables, exit};

/// Shorter than what a `Mail` keeps of it, so that an address that was cut off is never used.
const RECIPIENT_BYTES: usize = 1000;

/// The arguments and variables, or why it cannot be sent.
pub(super) fn compose(mail: &pb::Mail, cluster: &str, domain: &str) -> Result<(Vec<String>, Variables), String> {
    let job = mail.job.clone().unwrap_or_default();
    let (record, spec) = (job.record.clone().unwrap_or_default(), job.spec.clone().unwrap_or_default());
    let (request, owner) = (spec.request.unwrap_or_default(), spec.owner.unwrap_or_default());
    let recipient = recipient(if request.mail_user().is_empty() { &owner.name } else { request.mail_user() }, domain)?;

    let mut variables = Variables::of(cluster, &job);
    let state = if mail.kind() == MailKind::Requeue { JobState::Pending } else { record.state() };
    variables.set("SLURM_JOB_STATE", state_names(state).0);
    variables.set("SLURM_JOB_MAIL_TYPE", event(mail.kind()));
    let (id, array) = (record.id, record.array_id);
    let who = match record.tasks.as_ref().and_then(pb::TaskSet::first) {
        Some(_) if mail.whole_array => format!("Array Summary Job_id={array}_* ({array})"),
        Some(task) => format!("Array Task Job_id={array}_{task} ({id})"),
        None => format!("Job_id={id}"),
    };
    let mut subject = format!("Slurm {who} Name={} {}", clean(request.name()), event(mail.kind()));
    if let Some((words, variable, seconds)) = time_taken(mail, &record) {
        variables.set(variable, long_duration(seconds));
        if !mail.whole_array {
            subject += &format!(", {words} {}", long_duration(seconds));
        }
    }
    if matches!(mail.kind(), MailKind::End | MailKind::Fail) {
        subject += &ending(mail.whole_array, &job, state, &mut variables);
    }
    Ok((vec!["-s".into(), subject, recipient], variables))
}

fn event(kind: MailKind) -> &'static str {
    match kind {
        MailKind::Begin => "Began",
        MailKind::End => "Ended",
        MailKind::Fail => "Failed",
        MailKind::Requeue => "Requeued",
        MailKind::InvalidDepend => "Invalid dependency",
        MailKind::TimeLimit => "Reached time limit",
        MailKind::TimeLimit90 => "Reached 90% of time limit",
        MailKind::TimeLimit80 => "Reached 80% of time limit",
        MailKind::TimeLimit50 => "Reached 50% of time limit",
    }
}

fn time_taken(mail: &pb::Mail, record: &pb::JobRecord) -> Option<(&'static str, &'static str, u32)> {
    let stopped = record.ending.as_ref().map_or(mail.time, |ending| ending.at);
    let ran = record.run.as_ref().map_or(0, |run| elapsed(run.started, stopped).saturating_sub(run.time_suspended));
    match mail.kind() {
        MailKind::InvalidDepend => None,
        MailKind::Begin => Some(("Queued time", "SLURM_JOB_QUEUED_TIME", elapsed(record.submitted, mail.time))),
        _ => Some(("Run time", "SLURM_JOB_RUN_TIME", ran)),
    }
}

/// The end of the subject.
fn ending(whole_array: bool, job: &pb::JobView, state: JobState, variables: &mut Variables) -> String {
    variables.add_exit(job);
    let state = state_names(state).0;
    let Some(tasks) = job.array.and_then(|array| array.mail).filter(|_| whole_array) else {
        let pb::Exit { code, signal } = exit(job);
        variables.set("SLURM_JOB_EXIT_CODE_MAX", code);
        variables.set("SLURM_JOB_TERM_SIGNAL_MAX", signal);
        return format!(", {state}, ExitCode {code}");
    };
    let (lowest, highest) = (tasks.lowest_code(), tasks.highest_code);
    variables.set("SLURM_JOB_EXIT_CODE_MIN", lowest);
    variables.set("SLURM_JOB_EXIT_CODE_MAX", highest);
    variables.set("SLURM_JOB_TERM_SIGNAL_MAX", tasks.highest_signal);
    let state = if lowest == 0 && highest != 0 { "Mixed" } else { state };
    format!(", {state}, ExitCode [{lowest}-{highest}]{}", if tasks.requeued { ", with requeued tasks" } else { "" })
}

/// Mail programs take some "addresses" for options, files or commands, so only plain ones pass.
fn recipient(list: &str, domain: &str) -> Result<String, String> {
    let is_plain = |address: &str| {
        address.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && address.chars().all(|c| c.is_alphanumeric() || "@._-+=".contains(c))
    };
    let addresses = list.split(',').map(str::trim);
    if list.len() > RECIPIENT_BYTES || !addresses.clone().all(is_plain) {
        return Err(format!("{list:?} is not a list of plain addresses"));
    }
    let qualified = |address: &str| match address.contains('@') || domain.is_empty() {
        true => address.to_owned(),
        false => format!("{address}@{domain}"),
    };
    Ok(addresses.map(qualified).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(kind: MailKind, whole_array: bool, edit: impl FnOnce(&mut pb::JobRecord)) -> String {
        let run = pb::Run {
            started: 70,
            time_suspended: 5,
            exit: Some(pb::Exit { code: 3, signal: 0 }),
            ..Default::default()
        };
        let mut record = pb::JobRecord { id: 7, submitted: 10, run: Some(Box::new(run)), ..Default::default() };
        record.set_state(JobState::Failed);
        edit(&mut record);
        let request =
            pb::JobRequest { name: Some("a\nBcc: x".into()), mail_user: Some("me".into()), ..Default::default() };
        let tasks = pb::ArrayMail { lowest_code: Some(0), highest_code: 3, requeued: true, ..Default::default() };
        let job = pb::JobView {
            record: Some(record),
            spec: Some(pb::JobSpec { request: Some(request), ..Default::default() }),
            array: Some(pb::ArrayRecord { mail: Some(tasks), ..Default::default() }),
            ..Default::default()
        };
        compose(&pb::Mail { kind: kind.into(), time: 100, job: Some(job), whole_array }, "", "").unwrap().0.remove(1)
    }

    #[test]
    fn subjects_are_slurms_and_on_one_line() {
        let task = |record: &mut pb::JobRecord| (record.array_id, record.tasks) = (5, Some(pb::TaskSet::single(2)));
        assert_eq!(subject(MailKind::Begin, false, |_| {}), "Slurm Job_id=7 Name=a?Bcc: x Began, Queued time 00:01:30");
        assert_eq!(
            subject(MailKind::Fail, false, task),
            "Slurm Array Task Job_id=5_2 (7) Name=a?Bcc: x Failed, Run time 00:00:25, FAILED, ExitCode 3"
        );
        assert_eq!(
            subject(MailKind::End, true, task),
            "Slurm Array Summary Job_id=5_* (5) Name=a?Bcc: x Ended, Mixed, ExitCode [0-3], with requeued tasks"
        );
    }

    #[test]
    fn only_plain_addresses_are_recipients() {
        assert_eq!(
            recipient("al.ice, bob+hpc@other.example", "site.example").unwrap(),
            "al.ice@site.example,bob+hpc@other.example"
        );
        assert_eq!(recipient("alice", "").unwrap(), "alice");
        for list in ["", "-Sx=y", "a,-r", "|sh", "/etc/passwd", "a/b", "+folder", "a b", "a\nb", &"a".repeat(1024)] {
            assert!(recipient(list, "site.example").is_err(), "{list}");
        }
    }
}
