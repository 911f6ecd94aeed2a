//! A user's calls, through the production agent. Each tells the ledger what it is about to try, and
//! what it was told.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use muster_agent::Agent;
use muster_proto::JobId;
use muster_proto::net::Pieces;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, Cause, JobKind};
use prost::Message;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::timeout;

use crate::sim::accounting::user_name;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Access, Check, SharedLedger, Wish, follower_of};
use crate::sim::site::{Edition, VARIED_LICENSE};
use crate::sim::standin::machine::Machines;
use crate::sim::standin::ports::Ports;
use crate::sim::standin::script::Script;

pub const ROOT: u32 = 0;

pub struct Client {
    pub uid: u32,
    /// It gives up on some calls early, as someone does who presses Ctrl-C.
    pub is_impatient: bool,
    /// For the next change, in place of a new one.
    pub request_id: Option<[u8; 16]>,
    /// It sends changes to the HTTP ports, under keys of its own.
    pub uses_keys: bool,
    pub random: StdRng,
    pub ledger: SharedLedger,
    pub flaw: Option<Flaw>,
    /// For what a command does on a node, without the replicas.
    pub machines: Arc<Machines>,
    pub ports: Ports,
    agents: Arc<[Agent]>,
}

pub fn name_of(job: &pb::JobView) -> &str {
    job.spec.as_ref().and_then(|spec| spec.request.as_ref()).map_or("", pb::JobRequest::name)
}

impl Client {
    pub fn new(
        agents: Arc<[Agent]>,
        machines: Arc<Machines>,
        ports: Ports,
        random: StdRng,
        flaw: Option<Flaw>,
        ledger: SharedLedger,
    ) -> Self {
        Self {
            uid: ROOT,
            is_impatient: false,
            request_id: None,
            uses_keys: false,
            random,
            ledger,
            flaw,
            machines,
            ports,
            agents,
        }
    }

    pub fn as_user(&mut self, uid: u32) -> Self {
        let random = StdRng::from_rng(&mut self.random);
        Self {
            uid,
            is_impatient: self.is_impatient,
            ..Self::new(
                self.agents.clone(),
                self.machines.clone(),
                self.ports.clone(),
                random,
                self.flaw,
                self.ledger.clone(),
            )
        }
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(range))
    }

    pub fn caller(&self) -> pb::Caller {
        let user = pb::User { uid: self.uid, gid: self.uid, name: user_name(self.uid), group: "users".into() };
        pb::Caller { user: Some(user), ..Default::default() }
    }

    /// An agent, who it should vouch for, and how long to wait for it.
    fn line(&mut self) -> (Agent, pb::Caller, Duration) {
        let gives_up = self.is_impatient && self.random.random_bool(0.2);
        let patience = Duration::from_millis(if gives_up { self.random.random_range(10..500) } else { 3_600_000 });
        let agent = self.agents.choose(&mut self.random).expect("there are agents").clone();
        (agent, self.caller(), patience)
    }

    /// None if the outcome is unknown.
    pub async fn change(&mut self, change: Change) -> Option<pb::Outcome> {
        if self.uses_keys {
            return self.change_under_key(change).await;
        }
        let (agent, caller, patience) = self.line();
        let attempts = async {
            loop {
                let request_id = self.request_id.take().unwrap_or_else(|| self.random.random()).to_vec().into();
                let request =
                    pb::ChangeRequest { fingerprint: None, request_id, caller: None, change: Some(change.clone()) };
                let attempt = agent.change(caller.clone(), request);
                if self.flaw != Some(Flaw::NoRequestIdCheck) {
                    return attempt.await.ok();
                }
                // When the agent would repeat the request.
                if let Ok(outcome) = timeout(Duration::from_secs(1), attempt).await {
                    return outcome.ok();
                }
            }
        };
        timeout(patience, attempts).await.ok().flatten()
    }

    /// None without an answer.
    pub async fn pieces(&mut self, query: Query) -> Option<Vec<pb::QueryReply>> {
        let (agent, caller, patience) = self.line();
        let request = pb::QueryRequest { caller: None, stale: self.flaw == Some(Flaw::StaleRead), query: Some(query) };
        let pieces = timeout(patience, async { agent.query(caller, request).await?.try_collect::<Vec<_>>().await });
        pieces.await.ok()?.ok()
    }

    /// For an answer that has no end.
    pub async fn stream(&mut self, query: Query) -> Option<Pieces> {
        let (agent, caller, _) = self.line();
        agent.query(caller, pb::QueryRequest { caller: None, stale: false, query: Some(query) }).await.ok()
    }

    /// Its pieces, merged.
    pub async fn query(&mut self, query: Query) -> Option<pb::QueryReply> {
        let bytes: Vec<u8> = self.pieces(query).await?.iter().flat_map(Message::encode_to_vec).collect();
        let reply = pb::QueryReply::decode(&bytes[..]).expect("pieces merge");
        self.ledger.lock().check_time(reply.now);
        Some(reply)
    }

    /// The jobs in the queue, or those of some users.
    pub async fn queue(&mut self, uids: &[u32]) -> Option<Vec<pb::JobView>> {
        let filter = pb::JobFilter { uids: uids.to_vec(), skip_outlooks: true, ..Default::default() };
        Some(self.query(Query::Jobs(filter)).await?.jobs)
    }

    /// An acknowledged job's records, in the queue or in history, if its id is still its own.
    pub async fn look_up(&mut self, name: &str) -> Option<Vec<pb::JobRecord>> {
        let id = self.ledger.lock().job(name).id?;
        let reply = self.query(Query::Why(JobId(id).into())).await?;
        let views = reply.explanations.into_iter().filter_map(|explanation| explanation.job);
        Some(views.filter(|view| name_of(view) == name).filter_map(|view| view.record).collect())
    }

    fn request(&self, name: &str, wish: &Wish) -> pb::JobRequest {
        let has_conditions = self.flaw != Some(Flaw::DroppedConditions);
        let after = wish.after.as_ref().and_then(|first| self.ledger.lock().job(first).id);
        let array = |(size, throttle)| format!("0-{}%{}", size - 1, if has_conditions { throttle } else { size });
        let kind = if self.flaw == Some(Flaw::RequeuedAllocation) { JobKind::Batch } else { wish.kind };
        let is_gatecrasher = self.flaw == Some(Flaw::ReservationIgnored);
        let crashed = self.ledger.lock().books.reservations().find(|_| is_gatecrasher).map(|it| it.name.clone());
        let follower = wish.follower.as_ref().filter(|_| self.flaw != Some(Flaw::ComponentsApart));
        pb::JobRequest {
            kind: (kind != JobKind::Batch).then_some(kind.into()),
            name: Some(name.to_owned()),
            partitions: Some(wish.partition.name()),
            account: wish.account.map(String::from),
            qos: wish.qos.map(String::from),
            reservation: wish.reservation.clone().or(crashed),
            required_nodes: wish.on_node.map(String::from),
            min_nodes: Some(wish.nodes),
            max_nodes: Some(wish.nodes),
            tasks_per_node: Some(1),
            cpus_per_task: Some(wish.cpus),
            memory: Some(pb::MemoryAmount { mebibytes: wish.memory, per: pb::MemoryScope::Node.into() }),
            gres_per_node: (wish.gpus > 0).then(|| format!("gpu:{}", wish.gpus)),
            licenses: wish.licenses(),
            array: wish.array.map(array),
            dependency: after.filter(|_| has_conditions).map(|id| format!("afterok:{id}")),
            hold: Some(wish.held && has_conditions),
            requeue: Some(wish.may_requeue),
            contiguous: wish.is_contiguous.then_some(true),
            survives_node_loss: wish.survives_node_loss.then_some(true),
            mail_type: wish.mail_type.map(String::from),
            time_limit: Some(wish.time_limit),
            work_dir: Some("/home".into()),
            components: follower.map(|follower| self.request(&follower_of(name), follower)).into_iter().collect(),
            ..Default::default()
        }
    }

    pub fn submission(&self, name: &str, wish: &Wish) -> Change {
        let request = self.request(name, wish);
        let (kind, script) = (request.kind(), Script { work: wish.work, lingers: wish.lingers, is_hog: wish.is_hog });
        Change::Submit(pb::Submission {
            request: Some(request),
            script: if kind == JobKind::Batch { script.text() } else { String::new() }.into(),
            environment: Some(pb::Environment { variables: vec!["PATH=/bin".into()], ..Default::default() }),
        })
    }

    /// The job's id, unless it is unknown or there is none.
    pub async fn submit(&mut self, name: &str, wish: Wish) -> Option<u64> {
        let submission = self.submission(name, &wish);
        let follower = wish.follower.as_deref().map(|follower| (follower_of(name), follower));
        let all: Vec<_> = [(name.to_owned(), &wish)].into_iter().chain(follower).collect();
        for (name, wish) in &all {
            self.ledger.lock().submitting(name, Wish::clone(wish));
            self.ledger.lock().job(name).uid = self.uid;
        }
        let outcome = self.change(submission).await?;
        for (name, wish) in all[1..].iter().filter(|_| self.flaw == Some(Flaw::ComponentsApart)).collect::<Vec<_>>() {
            self.change(self.submission(name, wish)).await?;
        }
        let mut ledger = self.ledger.lock();
        let Some(refusal) = outcome.refusal else {
            all.iter().zip(outcome.job_id..).for_each(|((name, _), id)| ledger.acknowledged(name, id));
            return Some(outcome.job_id);
        };
        let nodes: usize = all.iter().map(|(_, wish)| wish.nodes as usize).sum();
        match refusal.cause() {
            // The count may have been lowered.
            Cause::InvalidLicense if wish.license == Some((VARIED_LICENSE, 2)) && !wish.takes_either_license => {}
            cause if ledger.is_fair_refusal(name, cause) => {
                ledger.note_count(&format!("submissions refused: {cause:?}"), name);
            }
            _ if ledger.may_lack_a_node && nodes == ledger.site.nodes.len() => {}
            _ => ledger.fail(Check::Accepted, format!("{name} was refused: {refusal:?}")),
        }
        None
    }

    /// Whether the job was changed, if that is known.
    pub async fn act(&mut self, name: &str, id: u64, action: Action) -> Option<bool> {
        {
            let mut ledger = self.ledger.lock();
            let job = ledger.job(name);
            job.cancel_sent |= matches!(action, Action::Cancel(_));
            job.requeues_sent += u32::from(matches!(action, Action::Requeue(_)));
            job.wish.held &= !matches!(action, Action::Release(_));
            let follower = job.wish.follower.as_ref().map(|_| follower_of(name));
            for name in [name.to_owned()].into_iter().chain(follower) {
                let job = ledger.job(&name);
                job.suspend_sent |= matches!(action, Action::Suspend(_));
                job.update_sent |= matches!(action, Action::Update(_));
            }
            let action = format!("{action:?}");
            ledger.note(format_args!("asking to {} {name}", action.split('(').next().unwrap_or_default()));
        }
        let outcome =
            self.change(Change::Jobs(pb::JobChange { targets: vec![JobId(id).into()], action: Some(action) })).await?;
        Some(outcome.refusal.is_none() && outcome.job_refusals.is_empty())
    }

    /// Reads or sets the varied license's count.
    pub async fn license_count(&mut self, access: Access) -> Option<u64> {
        let ticket = self.ledger.lock().histories.licenses.call(access);
        let count = match access {
            Access::Read => self.license(VARIED_LICENSE).await?.map(|license| license.total),
            Access::Write(count) => {
                let change = Change::License(pb::LicenseCount { name: VARIED_LICENSE.into(), count });
                self.as_user(ROOT).change(change).await?.refusal.is_none().then_some(count)
            }
        };
        let mut ledger = self.ledger.lock();
        ledger.note(format_args!("{access:?} of the license count gives {count:?}"));
        ledger.histories.licenses.answer(ticket, count);
        count
    }

    pub async fn license(&mut self, name: &str) -> Option<Option<pb::LicenseView>> {
        Some(self.query(Query::Licenses(pb::Empty {})).await?.licenses.into_iter().find(|license| license.name == name))
    }

    pub async fn configure(&mut self, edition: Edition) -> Option<pb::Outcome> {
        let site = self.ledger.lock().site.clone();
        let files = Some(site.files(&site.replicas, edition, self.flaw));
        self.ledger.lock().note(format_args!("asking for {edition:?}"));
        self.ledger.lock().may_lack_a_node |= edition.lacks_last_node;
        if let Some(joiner) = site.joiner().filter(|_| self.flaw == Some(Flaw::JoinerDropped)) {
            self.send_node_change(joiner, pb::NodeAction::Delete, None).await;
        }
        self.as_user(ROOT).change(Change::Config(pb::ConfigChange { files, force: edition.lacks_last_node })).await
    }

    /// Whether the node was changed, if that is known.
    pub async fn change_node(&mut self, node: &str, action: pb::NodeAction) -> Option<bool> {
        self.ledger.lock().note(format_args!("asking to {action:?} {node}"));
        self.send_node_change(node, action, None).await
    }

    /// Likewise.
    pub async fn reboot(&mut self, node: &str, reboot: pb::Reboot) -> Option<bool> {
        self.ledger.lock().asking_to_reboot(node, reboot);
        self.send_node_change(node, pb::NodeAction::Reboot, Some(reboot)).await
    }

    async fn send_node_change(
        &mut self,
        node: &str,
        action: pb::NodeAction,
        reboot: Option<pb::Reboot>,
    ) -> Option<bool> {
        let change =
            pb::NodeChange { nodes: vec![node.to_owned()], action: action.into(), reason: "repairs".into(), reboot };
        Some(self.as_user(ROOT).change(Change::Nodes(change)).await?.refusal.is_none())
    }
}
