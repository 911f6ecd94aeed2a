//! The end of every run: an administrator lifts whatever holds jobs back, waits until all is quiet, and
//! looks for each acknowledged job once more.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, JobKind, JobState, NodeAction, Repetition, reservation_change};
use tokio::time::sleep;

use super::clerk;
use super::client::{Client, name_of};
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Access, Check, leader_of};
use crate::sim::site::{Edition, LICENSES, NodeLoss, VARIED_LICENSE};

pub async fn settle(mut root: Client) {
    while let Err(unsettled) = tidy_up(&mut root).await {
        root.ledger.lock().unsettled = format!(": {unsettled}");
        sleep(Duration::from_millis(500)).await;
    }
    let names: Vec<_> = {
        let ledger = root.ledger.lock();
        ledger.jobs.by_name.iter().filter(|(_, job)| job.id.is_some()).map(|(name, _)| name.clone()).collect()
    };
    join_all(names.into_iter().map(|name| find(root.as_user(root.uid), name))).await;
    let has_accounts = root.ledger.lock().site.accounting.is_some();
    while has_accounts && read_accounts(&mut root).await.is_none() {}
    while read_history(&mut root).await.is_none() {}
}

/// None if it must be tried again, as when something has expired meanwhile.
async fn read_history(root: &mut Client) -> Option<()> {
    let expiries = root.ledger.lock().history.expiries();
    let filter = pb::HistoryFilter { every_run: root.flaw != Some(Flaw::ForgottenRuns), ..Default::default() };
    let runs = root.query(Query::History(filter)).await?.runs;
    let mut ledger = root.ledger.lock();
    (ledger.history.expiries() == expiries).then(|| ledger.check_history(&runs))
}

/// None if it must be tried again, as when a change that was given up on has come after all.
async fn read_accounts(root: &mut Client) -> Option<()> {
    let length = root.ledger.lock().audit_length();
    let directory = root.directory().await?;
    let trail = root.query(Query::Transactions(pb::Period::default())).await?.transactions;
    let shares = root.query(Query::Shares(pb::Empty {})).await?.shares;
    let mut ledger = root.ledger.lock();
    (ledger.audit_length() == length).then(|| {
        ledger.check_directory(&directory);
        ledger.check_trail(&trail);
        ledger.check_shares(&shares);
    })
}

async fn find(mut root: Client, name: String) {
    loop {
        match root.look_up(&name).await.as_deref() {
            Some([]) if root.ledger.lock().history.has_lost_job(&name) => return,
            Some([]) => return root.ledger.lock().fail(Check::Kept, format!("{name} was acknowledged, and is gone")),
            Some(records) => {
                for run in records.iter().filter_map(|record| record.run.as_ref()?.id) {
                    find_steps(&mut root, run).await;
                }
                return;
            }
            None => {}
        }
    }
}

async fn find_steps(root: &mut Client, run: pb::RunId) {
    loop {
        if let Some(reply) = root.query(Query::Steps(run.job)).await {
            return root.ledger.lock().check_steps(run, &reply.steps);
        }
    }
}

fn stays_down(node: &pb::NodeRecord) -> bool {
    match node.down() {
        pb::DownCause::NotDown => false,
        pb::DownCause::Administrator => true,
        // Nothing would power it up, or reboot it again.
        _ => !node.is_on() || node.reason.ends_with("reboot timed out"),
    }
}

/// Says what is left to wait for.
async fn tidy_up(root: &mut Client) -> Result<(), String> {
    const SILENCE: &str = "no replica answers";
    let jobs = root.queue(&[]).await.ok_or(SILENCE)?;
    let finished = join_all(jobs.into_iter().map(|job| see_through(root.as_user(root.uid), job))).await;
    let licenses = root.query(Query::Licenses(pb::Empty {})).await.ok_or(SILENCE)?.licenses;
    if licenses.iter().any(|license| license.name == VARIED_LICENSE && license.total < LICENSES) {
        root.license_count(Access::Write(LICENSES)).await;
    }
    let nodes = root.query(Query::Nodes(pb::NameList::default())).await.ok_or(SILENCE)?.nodes;
    let nodes: Vec<_> = nodes.into_iter().filter_map(|node| node.record).collect();
    for node in nodes.iter().filter(|node| node.drain) {
        root.change_node(&node.name, NodeAction::Undrain).await;
    }
    for node in nodes.iter().filter(|node| stays_down(node)) {
        root.change_node(&node.name, NodeAction::Resume).await;
    }
    let partitions = root.query(Query::Partitions(pb::Empty {})).await.ok_or(SILENCE)?.partitions;
    let site = root.ledger.lock().site.clone();
    if site.accounting.is_some() {
        root.lift_insurmountable_limits().await;
        // The others end by themselves.
        for daily in root.reservations().await.ok_or(SILENCE)?.iter().filter(|it| it.repetition() != Repetition::None) {
            root.change_reservation(&daily.name, reservation_change::Action::Delete(pb::Empty {})).await;
        }
    }
    if site.has_joiner && nodes.len() < site.nodes.len() {
        root.join().await;
        return Err("a node had to join again".into());
    }
    // Fencing that came too late for a lost run would wait for ever.
    let is_stuck = site.node_loss == NodeLoss::Switching && nodes.iter().any(|node| !node.unleased.is_empty());
    if is_stuck || nodes.len() < site.nodes.len() || partitions.iter().any(|it| it.state() != pb::PartitionState::Up) {
        root.configure(Edition::default()).await;
        return Err("the configuration had to be put back".into());
    }

    finished.into_iter().collect::<Result<(), _>>()?;
    if let Some(node) = nodes.iter().find(|node| node.silent || node.down() != pb::DownCause::NotDown) {
        return Err(format!("{} is not back", node.name));
    }
    if let Some(node) = nodes.iter().find(|node| node.reboot.is_some()) {
        return Err(format!("{} has yet to reboot", node.name));
    }
    let is_changing = |node: &&pb::NodeRecord| {
        node.power_wish() != pb::PowerWish::None || node.power.is_some_and(|power| power.program_owed)
    };
    if let Some(node) = nodes.iter().find(is_changing) {
        return Err(format!("{} is still at {:?}", node.name, node.power));
    }
    if let Some(run) = root.ledger.lock().parts.live.keys().next() {
        return Err(format!("run {run} has processes"));
    }
    if let Some((job, event, _)) = root.ledger.lock().programs.unsent_mails().next() {
        return Err(format!("no mail says {event:?} of {job}"));
    }
    if let Some(license) = licenses.iter().find(|license| license.used > 0) {
        return Err(format!("no job is left, and {license:?}"));
    }
    let status = root.query(Query::Status(pb::Empty {})).await.and_then(|reply| reply.status).ok_or(SILENCE)?;
    let members: BTreeSet<_> = status.replicas.iter().map(|replica| &replica.name).collect();
    let is_seated = |replica: &pb::ReplicaStatus| matches!(replica.role.as_str(), "leader" | "follower");
    if members != root.ledger.lock().replicas.wanted.iter().collect() || !status.replicas.iter().all(is_seated) {
        return Err(format!("the replicas are {:?}", status.replicas));
    }
    if let Some(alarm) = status.alarms.first() {
        return Err(format!("there is an alarm: {}", alarm.message));
    }
    let applied: Vec<_> = status.replicas.iter().map(|replica| replica.applied).collect();
    if applied.is_empty() || applied.iter().any(|&index| index != applied[0]) {
        return Err(format!("the replicas are at {applied:?}"));
    }
    Ok(())
}

async fn see_through(mut root: Client, job: pb::JobView) -> Result<(), String> {
    let (name, record) = (name_of(&job), job.record.clone().unwrap_or_default());
    if record.array_id == 0 {
        root.ledger.lock().seen(name, None, record.id);
    }
    if record.state() == JobState::Pending && record.hold() != pb::Hold::None {
        let is_clerks = job.spec.iter().flat_map(|spec| &spec.owner).any(|owner| owner.uid == clerk::UID);
        let action = if is_clerks { Action::Cancel } else { Action::Release };
        root.act(name, record.id, action(pb::Empty {})).await;
    }
    if record.run.as_ref().and_then(|run| run.suspension).is_some_and(|suspension| suspension.until_lifted) {
        root.act(name, record.id, Action::Resume(pb::Empty {})).await;
    }
    let is_detached = root.ledger.lock().job(name).wish.kind == JobKind::Detached;
    let is_orphan = root.ledger.lock().has_lost_association(record.id);
    if !record.state().is_finished() && (is_detached || is_orphan) {
        root.act(leader_of(name), record.leader().0, Action::Cancel(pb::Empty {})).await;
    }
    if record.state().is_finished() {
        Ok(())
    } else {
        Err(format!("{name}, job {}, is {:?}", record.id, record.state()))
    }
}
