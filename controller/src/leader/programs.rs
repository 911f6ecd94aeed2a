//! Runs the programs that the state says are owed, and commits their results. One that an earlier leader
//! did not get to report is run again, so each runs at least once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{self, command::Kind};
use muster_proto::{Seconds, UNLIMITED};
use muster_scheduler::State;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::FAILURE_PAUSE;
use super::term::Term;
use crate::context::Context;
use crate::programs::{Call, Purpose};

/// Of prologs, and of epilogs.
const SCRIPTS_AT_ONCE: usize = 64;
const MAILS_AT_ONCE: usize = 8;
const MAIL_TIMEOUT: Seconds = 60;

type Running = BTreeMap<Purpose, AbortHandle>;

pub(super) async fn run(context: &Arc<Context>, term: &Arc<Term>) {
    let (mut tasks, mut running) = (JoinSet::new(), Running::new());
    let mut latest = context.feed.watch();
    loop {
        {
            let snapshot = latest.borrow_and_update().clone();
            let state = &snapshot.state;
            // That includes the prolog of a run that has ended meanwhile.
            running.extract_if(.., |&purpose, _| !is_owed(state, purpose)).for_each(|(_, task)| task.abort());
            for purpose in next(state, &running) {
                let (call, limit) = (Call::owed(state, purpose), time_limit(state, purpose));
                running.insert(purpose, tasks.spawn(perform(context.clone(), term.clone(), purpose, call, limit)));
            }
        }
        while tasks.try_join_next().is_some() {}
        if latest.changed().await.is_err() {
            return;
        }
    }
}

fn is_owed(state: &State, purpose: Purpose) -> bool {
    match purpose {
        Purpose::Prolog(run) => state.job_of_run(run).is_some_and(|job| job.is_owed_prolog()),
        Purpose::Epilog(run) => state.job_of_run(run).is_some_and(|job| job.is_owed_epilog()),
        // Only the oldest are ever started.
        Purpose::Mail(number) => state.owed_mails().take(MAILS_AT_ONCE).any(|(owed, _)| owed == number),
    }
}

/// What there is room to start.
fn next(state: &State, running: &Running) -> Vec<Purpose> {
    let is_new = |purpose: &Purpose| !running.contains_key(purpose);
    let room = |is_kind: fn(&&Purpose) -> bool| SCRIPTS_AT_ONCE.saturating_sub(running.keys().filter(is_kind).count());
    let prologs = state.owed_prologs().map(Purpose::Prolog).filter(is_new);
    let epilogs = state.owed_epilogs().map(Purpose::Epilog).filter(is_new);
    // A job's mails go one at a time, so that they arrive in order.
    let mut jobs = BTreeSet::new();
    let mails = state.owed_mails().take(MAILS_AT_ONCE).filter(|&(_, job)| jobs.insert(job));
    (prologs.take(room(|purpose| matches!(purpose, Purpose::Prolog(_)))))
        .chain(epilogs.take(room(|purpose| matches!(purpose, Purpose::Epilog(_)))))
        .chain(mails.map(|(number, _)| Purpose::Mail(number)).filter(is_new))
        .collect()
}

fn time_limit(state: &State, purpose: Purpose) -> Seconds {
    match purpose {
        Purpose::Prolog(_) => state.site().execution.prolog_timeout,
        Purpose::Epilog(_) => state.site().execution.epilog_timeout,
        Purpose::Mail(_) => MAIL_TIMEOUT,
    }
}

async fn perform(context: Arc<Context>, term: Arc<Term>, purpose: Purpose, call: Result<Call, String>, limit: Seconds) {
    let outcome = match call {
        Err(cause) => Err(cause),
        Ok(call) if call.programs.is_empty() => Ok(()),
        Ok(call) if limit == 0 || limit == UNLIMITED => context.programs.run(call).await,
        Ok(call) => timeout(Duration::from_secs(limit.into()), context.programs.run(call))
            .await
            .unwrap_or_else(|_| Err(format!("it was killed after {limit} s"))),
    };
    let mut results = pb::ProgramResults::default();
    let (program, job) = match purpose {
        Purpose::Prolog(run) => {
            let failure = outcome.as_ref().err().map(|cause| format!("PrologSlurmctld: {cause}"));
            results.prologs.push(pb::PrologResult { run: Some(run), failure });
            ("PrologSlurmctld", Some(run.job))
        }
        Purpose::Epilog(run) => {
            results.epilogs.push(run);
            ("EpilogSlurmctld", Some(run.job))
        }
        Purpose::Mail(number) => {
            results.mails.push(number);
            let owed = context.feed.latest().state.owed_mails().take(MAILS_AT_ONCE).find(|&(owed, _)| owed == number);
            ("MailProg", owed.map(|(_, job)| job.0))
        }
    };
    if let Err(cause) = outcome {
        tracing::warn!(job, cause, "{program} failed");
    }
    while term.commit(&context, Kind::Programs(results.clone())).await.is_err() {
        sleep(FAILURE_PAUSE).await;
    }
}
