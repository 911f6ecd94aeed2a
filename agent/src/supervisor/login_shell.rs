//! The variables that a job's owner has on logging in to this node. It runs as the owner.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use muster_slurm::job_env::Variables;

use crate::job::Job;
use crate::programs::{self, Failure};

const LOGIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Parts the variables from whatever the profile prints.
const MARK: &str = "MUSTER_LOGIN_VARIABLES";

/// Adds to `env` those that it lacks. Fails only if the profile hangs.
pub fn add_login_variables(job: &Job, env: &mut Variables) -> Result<(), String> {
    let mut plain = Variables::default();
    plain.set("PATH", LOGIN_PATH);
    plain.set("USER", job.user.name.as_str());
    plain.set("LOGNAME", job.user.name.as_str());
    if !job.owner.shell.is_empty() {
        plain.set("HOME", job.owner.home.as_slice());
        plain.set("SHELL", job.owner.shell.as_slice());
    }
    let printed = if job.request.runs_login_shell() { run_shell(job, &plain)? } else { Vec::new() };
    let found = printed.split(|&byte| byte == 0).skip_while(|entry| !entry.ends_with(MARK.as_bytes())).skip(1);
    for entry in found.map(<[u8]>::to_vec).chain(plain.entries()) {
        if let Some(equals) = entry.iter().position(|&byte| byte == b'=')
            && let Ok(name) = str::from_utf8(&entry[..equals])
        {
            env.default_to(name, &entry[equals + 1..]);
        }
    }
    Ok(())
}

fn run_shell(job: &Job, plain: &Variables) -> Result<Vec<u8>, String> {
    let mut shell = programs::command(OsStr::from_bytes(&job.owner.shell), plain);
    // A leading dash makes a login shell of any shell; tcsh takes no -l beside -c.
    let name = job.owner.shell.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    shell.arg0(OsStr::from_bytes(&[b"-", name].concat()));
    shell.arg("-c").arg(format!("/usr/bin/printf '{MARK}\\0'; exec /usr/bin/env -0"));
    let home = Path::new(OsStr::from_bytes(&job.owner.home));
    shell.current_dir(if home.is_dir() { home } else { "/".as_ref() });
    match programs::run(&mut shell, job.request.login_timeout.unwrap_or(job.execution.login_timeout)) {
        Ok(printed) => Ok(printed),
        Err(Failure::TimedOut(cause)) => Err(format!("the login shell {cause}")),
        // An account without a shell still runs jobs.
        Err(Failure::Failed(_)) => Ok(Vec::new()),
    }
}
