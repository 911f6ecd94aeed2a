//! `muster-agent admit-login`, for `pam_exec`: lets a user in only where they have a job, and puts the
//! login in that job's cgroup. It asks the supervisors, so it needs neither an agent nor a replica.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use muster_proto::net::direct::frame;
use nix::unistd::{User, getppid};
use prost::Message;

use crate::run::{News, Word};
use crate::spool::{RunDir, Spool};

const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// The process that called PAM is this one's parent, and goes on to start the user's shell.
pub fn admit(spool: &Path) -> anyhow::Result<()> {
    let name = std::env::var("PAM_USER").context("PAM_USER is not set; this is for pam_exec to run")?;
    if std::env::var_os("PAM_TYPE").is_some_and(|stage| stage == "close_session") {
        return Ok(());
    }
    let user = User::from_name(&name)?.with_context(|| format!("there is no user {name:?}"))?;
    if user.uid.is_root() {
        return Ok(());
    }
    let spool = Spool::at(spool)?;
    let runs = spool.runs().context("cannot read the spool")?.into_iter().map(|run| spool.run(run));
    let mut owned: Vec<_> = runs.filter_map(|dir| Some((dir.session().ok()?, dir))).collect();
    owned.retain(|(session, _)| session.uid == user.uid.as_raw());
    owned.sort_by_key(|(session, _)| session.started);
    if !owned.iter().rev().any(|(_, dir)| ask(dir).unwrap_or(false)) {
        // pam_exec's `stdout` option shows this to the user.
        println!("Access denied: you have no running job on this node.");
        bail!("{name:?} has no running job here");
    }
    Ok(())
}

fn ask(dir: &RunDir) -> anyhow::Result<bool> {
    let Some(mut supervisor) = dir.connect()? else { return Ok(false) };
    supervisor.set_read_timeout(Some(ANSWER_WAIT))?;
    supervisor.write_all(&frame(&Word { login: Some(getppid().as_raw()), ..Word::default() }))?;
    loop {
        let mut length = [0; 4];
        supervisor.read_exact(&mut length)?;
        let mut news = vec![0; u32::from_be_bytes(length) as usize];
        supervisor.read_exact(&mut news)?;
        if let Some(admitted) = News::decode(news.as_slice())?.admitted {
            return Ok(admitted);
        }
    }
}
