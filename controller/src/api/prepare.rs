//! Turns a change as its user wrote it into a command for the log: sizes, then authorisation, then
//! the site's policy, then Slurm's syntax. `apply` can do none of the last two, and decides the rest.

use bytes::Bytes;
use itertools::Itertools;
use muster_proto::limits::{
    COMPONENTS, CONFIG_BYTES, COPIED_BYTES, ENVIRONMENT_BYTES, HOSTLIST_BYTES, REQUEST_BYTES, SCRIPT_BYTES,
    TARGETS_PER_CHANGE,
};
use muster_proto::net::{Role, check_name, host_port};
use muster_proto::pb::change_request::Change;
use muster_proto::pb::user_command::Kind;
use muster_proto::pb::{self, Cause, Refusal, job_change::Action};
use muster_scheduler::{Actor, State};
use muster_slurm::{conf, hostlist, request};
use prost::Message;

use crate::context::Context;
use crate::policy::{self, Verdict};

pub(super) struct Preparation<'a> {
    context: &'a Context,
    state: &'a State,
    caller: &'a pb::Caller,
    /// For the user, whatever the outcome.
    pub notes: Vec<String>,
}

pub(super) fn has_policy(state: &State) -> bool {
    state.site().config().submit_policy.as_ref().is_some_and(|policy| !policy.script.is_empty())
}

pub(super) fn within(what: &str, bytes: usize, limit: usize) -> Result<(), Refusal> {
    if bytes > limit {
        return Err(Cause::InvalidRequest.because(format!("{what} is over the limit of {} MiB", limit >> 20)));
    }
    Ok(())
}

fn check_sizes(submission: &pb::Submission) -> Result<(), Refusal> {
    within("the script", submission.script.len(), SCRIPT_BYTES)?;
    within("the environment", submission.environment.as_ref().map_or(0, pb::Environment::size), ENVIRONMENT_BYTES)?;
    within("the job request", submission.request.as_ref().map_or(0, Message::encoded_len), REQUEST_BYTES)
}

fn check_rights(actor: &Actor, submission: &pb::Submission) -> Result<(), Refusal> {
    actor.require_submitter()?;
    // `apply` could not tell the user's from the policy's.
    let mut requests = submission.request.iter().flat_map(|first| [first].into_iter().chain(&first.components));
    if !actor.is_operator() && requests.any(|request| request.admin_comment.is_some()) {
        return Err(Cause::AccessDenied.because("only an administrator may set the administrator's comment"));
    }
    Ok(())
}

impl<'a> Preparation<'a> {
    pub fn new(context: &'a Context, state: &'a State, caller: &'a pb::Caller) -> Self {
        Self { context, state, caller, notes: Vec::new() }
    }

    /// A refusal is a command too, so that every attempt at a request has the first one's outcome.
    pub async fn command(mut self, request_id: Bytes, change: Change) -> pb::UserCommand {
        let kind = self.kind(change).await.unwrap_or_else(Kind::Refused);
        pb::UserCommand {
            request_id,
            caller: Some(self.caller.clone()),
            notes: self.notes,
            assumed_config_version: self.state.site().version().version,
            sent_at: None,
            fingerprint: None,
            kind: Some(kind),
        }
    }

    async fn kind(&mut self, change: Change) -> Result<Kind, Refusal> {
        Ok(match change {
            Change::Submit(submission) => Kind::Submit(self.submit(submission).await?),
            Change::Jobs(change) => Kind::Jobs(self.jobs(change).await?),
            Change::Config(change) => Kind::Configure(self.configure(change).await?),
            Change::Partition(change) => {
                self.require_admin()?;
                within("the change", change.encoded_len(), CONFIG_BYTES)?;
                Kind::Partition(pb::SetPartition {
                    partition: Some(conf::update_partition(self.state.site().config(), &change)?),
                    assumed_site_revision: self.state.site().revision(),
                })
            }
            Change::Nodes(mut change) => {
                // No node can have this name.
                if change.nodes.iter().any(|name| name.eq_ignore_ascii_case("ALL")) {
                    change.nodes.retain(|name| !name.eq_ignore_ascii_case("ALL"));
                    change.nodes.extend(self.state.site().nodes().map(|(_, node)| node.name.clone()));
                }
                within("the reason", change.reason.len(), REQUEST_BYTES)?;
                within("the list of nodes", change.encoded_len(), HOSTLIST_BYTES + REQUEST_BYTES)?;
                Kind::Nodes(change)
            }
            Change::Cluster(change) => {
                within("the change", change.encoded_len(), REQUEST_BYTES)?;
                Kind::Cluster(change)
            }
            Change::Accounts(change) => {
                within("the change", change.encoded_len(), CONFIG_BYTES)?;
                Kind::Accounts(change)
            }
            Change::Reservation(change) => {
                within("the change", change.encoded_len(), HOSTLIST_BYTES)?;
                Kind::Reservation(change)
            }
            Change::Token(change) => {
                within("the change", change.encoded_len(), REQUEST_BYTES)?;
                check_enrolment(&change)?;
                Kind::Token(change)
            }
            Change::License(count) => {
                within("the license's name", count.name.len(), REQUEST_BYTES)?;
                Kind::License(count)
            }
        })
    }

    fn require_admin(&self) -> Result<(), Refusal> {
        if !self.state.authorize(self.caller)?.is_admin() {
            return Err(Cause::AccessDenied.because("only an administrator may do this"));
        }
        Ok(())
    }

    fn heed(&mut self, verdict: Verdict) -> Result<(), Refusal> {
        self.notes.extend(verdict.notes);
        verdict.refusal.map_or(Ok(()), Err)
    }

    async fn submit(&mut self, mut submission: pb::Submission) -> Result<pb::Submit, Refusal> {
        check_sizes(&submission)?;
        check_rights(&self.state.authorize(self.caller)?, &submission)?;
        let others = std::mem::take(&mut submission.request.get_or_insert_default().components);
        if others.len() >= COMPONENTS {
            return Err(Cause::InvalidRequest.because(format!("a job may have at most {COMPONENTS} components")));
        }
        self.judge(&mut submission, (!others.is_empty()).then_some(0)).await?;
        let mut judged = Vec::new();
        for (offset, request) in (1..).zip(others) {
            // It can read the script and the environment, but only the first component's changes to them count.
            let (script, environment) = (submission.script.clone(), submission.environment.clone());
            let mut component = pb::Submission { request: Some(request), script, environment };
            self.judge(&mut component, Some(offset)).await?;
            judged.extend(component.request);
        }
        submission.request.get_or_insert_default().components = judged;
        // The policy may have added to it.
        check_sizes(&submission)?;
        let parsed = request::parse(submission.request.get_or_insert_default())?;
        Ok(pb::Submit { submission: Some(submission), parsed: Some(parsed) })
    }

    async fn judge(&mut self, submission: &mut pb::Submission, component: Option<u32>) -> Result<(), Refusal> {
        let facts = has_policy(self.state).then(|| policy::facts(self.state, self.caller, submission.request.as_ref()));
        let (config, facts) = (self.state.site().version(), pb::PolicyFacts { component, ..facts.unwrap_or_default() });
        let verdict = self.context.policy.submit(config, self.caller, facts, submission).await;
        self.heed(verdict)
    }

    async fn jobs(&mut self, mut change: pb::JobChange) -> Result<pb::JobChange, Refusal> {
        if change.targets.len() > TARGETS_PER_CHANGE {
            return Err(too_many_jobs());
        }
        within("the change", change.encoded_len(), CONFIG_BYTES)?;
        if let Some(Action::Update(update)) = &mut change.action {
            within("the update", update.encoded_len(), REQUEST_BYTES)?;
            self.state.authorize(self.caller)?;
            if has_policy(self.state) {
                *update = self.pass_policy(&change.targets, update).await?;
            }
            update.parsed = Some(request::parse(update.request.get_or_insert_default())?);
        }
        Ok(change)
    }

    /// The update as the policy leaves it, which must be the same for each of the jobs.
    async fn pass_policy(
        &mut self,
        targets: &[pb::JobTarget],
        update: &pb::JobUpdate,
    ) -> Result<pb::JobUpdate, Refusal> {
        let actor = self.state.authorize(self.caller)?;
        let selection = self.state.select(&pb::JobFilter { targets: targets.to_vec(), ..Default::default() })?;
        // `apply` might find such a job by then, and change it unseen by the policy.
        if targets.is_empty() || !selection.unknown.is_empty() {
            return Err(Cause::InvalidJobId.into());
        }
        if selection.jobs.len() > TARGETS_PER_CHANGE {
            return Err(too_many_jobs());
        }
        let bytes = update.encoded_len() * selection.jobs.len();
        within("the update, repeated for each job,", bytes, COPIED_BYTES)?;
        let mut agreed = None;
        for id in selection.jobs {
            // The policy is not run on a job for someone who may not touch it.
            self.state.payload(&actor, id)?;
            let job = self.state.job_view(id).ok_or(Cause::InvalidJobId)?;
            let mut edited = update.clone();
            let facts = policy::facts(self.state, self.caller, update.request.as_ref());
            let mut verdict =
                self.context.policy.modify(self.state.site().version(), self.caller, facts, &job, &mut edited).await;
            if agreed.is_some() && verdict.refusal.is_none() {
                verdict.notes.clear();
            }
            self.heed(verdict)?;
            if *agreed.get_or_insert_with(|| edited.clone()) != edited {
                let cause = "the submit policy changes the update differently for these jobs; update them one by one";
                return Err(Cause::InvalidRequest.because(cause));
            }
        }
        agreed.ok_or_else(|| Cause::InvalidJobId.into())
    }

    pub async fn configure(&mut self, change: pb::ConfigChange) -> Result<pb::Configure, Refusal> {
        // Before anything is parsed: the files hold code, which the check runs.
        self.require_admin()?;
        let files = change.files.unwrap_or_default();
        let bytes = files.files.iter().map(|file| file.path.len() + file.content.len());
        within("the configuration", bytes.sum(), CONFIG_BYTES)?;
        let parsed = conf::parse(&files).map_err(|error| Cause::InvalidConfig.because(error.to_string()))?;
        self.notes.extend(parsed.warnings.iter().map(ToString::to_string));
        if !self.state.has_replicas(&parsed.site.controllers) {
            self.notes.push(replicas_kept(&self.state.site().config().controllers));
        }
        self.context.policy.check(&files, &parsed.site).await?;
        Ok(pb::Configure { files: Some(files), site: Some(parsed.site), force: change.force })
    }
}

fn check_enrolment(change: &pb::TokenChange) -> Result<(), Refusal> {
    let Some(pb::token_change::Action::Create(pb::NewToken { token: Some(token), .. })) = &change.action else {
        return Ok(());
    };
    let Some(pb::token::Grant::Enrolment(pb::Enrolment { role, hosts })) = &token.grant else { return Ok(()) };
    let invalid = |cause: String| Cause::InvalidRequest.because(cause);
    if ![Role::Node, Role::Login].iter().any(|allowed| allowed.as_str() == role) {
        return Err(invalid("a join token is for nodes or for login hosts".into()));
    }
    let names = hostlist::expand(hosts).map_err(|error| invalid(error.to_string()))?;
    if names.is_empty() {
        return Err(invalid("a join token must name its hosts".into()));
    }
    names.iter().try_for_each(|name| check_name(name)).map_err(|error| invalid(error.to_string()))
}

fn too_many_jobs() -> Refusal {
    Cause::InvalidRequest.because(format!("one change may name at most {TARGETS_PER_CHANGE} jobs"))
}

fn replicas_kept(replicas: &[pb::ControllerConfig]) -> String {
    let replicas = replicas.iter().map(|one| format!("{} at {}", one.name, host_port(&one.host, one.port))).join(", ");
    format!("the SlurmctldHost lines and ports change no replica; they remain {replicas}. See `muster cluster`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_administrator_submits_with_an_administrators_comment() {
        let request = pb::JobRequest { admin_comment: Some("approved".into()), ..Default::default() };
        let submission = pb::Submission { request: Some(request), ..Default::default() };
        for (uid, allowed) in [(0, true), (1000, false)] {
            let caller = pb::Caller { user: Some(pb::User { uid, ..Default::default() }), ..Default::default() };
            let actor = State::default().authorize(&caller).unwrap();
            assert_eq!(check_rights(&actor, &submission).is_ok(), allowed);
        }
    }
}
