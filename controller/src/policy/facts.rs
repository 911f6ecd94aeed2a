//! What a script is told of the accounts and reservations, with each question.

use muster_proto::pb;
use muster_scheduler::State;

/// The default QOS is that of the association which the request would get as it stands.
pub fn facts(state: &State, caller: &pb::Caller, request: Option<&pb::JobRequest>) -> pb::PolicyFacts {
    let (directory, user) = (state.directory(), caller.user.as_ref().map_or("", |user| user.name.as_str()));
    let default_account = directory.user(user).map(|user| user.default_account.clone()).unwrap_or_default();
    let account = request.and_then(|request| request.account.as_deref()).unwrap_or(&default_account).to_lowercase();
    let default_partition = state.site().default_partition().map_or("", |partition| &partition.name);
    let partition = request.and_then(|request| request.partitions.as_deref()).unwrap_or(default_partition);
    let association = directory.find(&account, user, partition).or(directory.find(&account, user, ""));
    let outline = |each: &pb::Reservation| pb::Reservation {
        name: each.name.clone(),
        start: each.start,
        end: each.end,
        licenses: each.licenses.clone(),
        users: each.users.clone(),
        accounts: each.accounts.clone(),
        partition: each.partition.clone(),
        ..Default::default()
    };
    pb::PolicyFacts {
        default_account,
        default_qos: association.map(|own| directory.default_qos_of(own.id).to_owned()).unwrap_or_default(),
        reservations: state.reservations().iter().map(|each| outline(each)).collect(),
        component: None,
        site_revision: state.site().revision(),
    }
}
