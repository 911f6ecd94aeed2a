//! Scenario steps for tokens, and for the nodes that join with one. A token's name stands for its secret.
//!
//! | Step | Does |
//! | --- | --- |
//! | `token NAME [join] [for=USER] [lifespan=SECONDS]` | Makes one. |
//! | `revoke NAME`, `revoke user USER`, `revoke all` | Revokes some. |
//! | `tokens` | Shows those on record. |
//! | `join TOKEN NODE CPUS [FEATURE]` | A host registers itself, and its agent starts. `enrol` leaves the agent out. |
//! | `partitions` | Shows each with its nodes. |

use bytes::Bytes;
use itertools::Itertools;
use muster_proto::UNLIMITED;
use muster_proto::pb::token::Grant;
use muster_proto::pb::token_change::Action;
use muster_proto::pb::{self, command, user_command};
use muster_slurm::hostlist;

use crate::scenario::{clock, refusals};
use crate::world::{World, caller};

fn digest(name: &str) -> Bytes {
    format!("{name:width$}", width = pb::Token::DIGEST_BYTES).into()
}

fn new_token(name: &str, options: &[&str]) -> Action {
    let option = |key| options.iter().find_map(|word| word.strip_prefix(key));
    let join = option("join").map(|_| Grant::Enrolment(pb::Enrolment::default()));
    let grant = join.or(option("for=").map(|user| Grant::User(caller(user))));
    let lifespan = option("lifespan=").map_or(UNLIMITED, |seconds| seconds.parse().unwrap());
    Action::Create(pb::NewToken {
        token: Some(pb::Token { digest: digest(name), grant, ..Default::default() }),
        lifespan,
    })
}

fn token_line(token: &pb::Token) -> String {
    let holder = token.user().map_or("hosts", |user| &user.name);
    let end = if token.expires == 0 { String::new() } else { format!(", expires {}", clock(token.expires)) };
    format!("{} for {holder} by {}{end}", String::from_utf8_lossy(&token.digest).trim(), token.created_by)
}

fn enrol(world: &mut World, token: &str, name: &str, cpus: u32, features: &[&str]) -> pb::Outcome {
    let node = pb::NodeConfig {
        name: name.into(),
        cpus,
        sockets: 1,
        cores_per_socket: cpus,
        threads_per_core: 1,
        memory: 8000,
        weight: 1,
        features: features.iter().map(|&feature| feature.into()).collect(),
        ..Default::default()
    };
    world.apply(command::Kind::Registration(pb::Registration { token: digest(token), node: Some(node) }))
}

pub fn step(world: &mut World, who: &str, verb: &str, rest: &str) -> Option<Vec<String>> {
    let action = match (verb, &rest.split(' ').collect_vec()[..]) {
        ("token", [name, options @ ..]) => new_token(name, options),
        ("revoke", ["all"]) => Action::RevokeAll(pb::Empty {}),
        ("revoke", ["user", name]) => Action::RevokeUser((*name).into()),
        ("revoke", [name]) => Action::Revoke(digest(name).slice(..pb::Token::ID_BYTES)),
        ("tokens", _) => return Some(world.state().tokens().iter().map(token_line).collect()),
        ("join" | "enrol", [token, name, cpus, features @ ..]) => {
            let outcome = enrol(world, token, name, cpus.parse().unwrap(), features);
            if verb == "join" && outcome.refusal.is_none() {
                world.register(name, |_| {});
            }
            return Some(refusals(outcome));
        }
        ("partitions", _) => {
            let line = |it: &pb::PartitionConfig| format!("{} {}", it.name, hostlist::compress(&it.nodes));
            return Some(world.state().site().config().partitions.iter().map(line).collect());
        }
        _ => return None,
    };
    Some(refusals(world.ask(who, user_command::Kind::Token(pb::TokenChange { action: Some(action) }))))
}
