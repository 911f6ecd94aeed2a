//! Scenario steps for accounts.
//!
//! | Step | Does |
//! | --- | --- |
//! | `sacctmgr ...` | As root does it. |
//! | `charged IDS`, `breach ID`, `usage` | Show jobs' accounts and QOS, the limit that holds a job, and each `RawUsage` above 0. |

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::user_command::Kind;
use muster_slurm::sacctmgr;

use crate::scenario::refusals;
use crate::world::{World, caller};

pub fn step(world: &mut World, verb: &str, rest: &str) -> Vec<String> {
    let (state, words) = (world.state().clone(), rest.split(' ').collect_vec());
    let root = state.authorize(&caller("root")).unwrap();
    let ids = words.iter().map(|id| JobId(id.parse().unwrap()));
    match verb {
        "sacctmgr" => {
            let plan = sacctmgr::plan(&words, &state.accounting_records(&root), state.site().config()).unwrap();
            refusals(world.ask("root", Kind::Accounts(plan.change)))
        }
        "charged" => ids
            .map(|id| {
                let spec = state.job(id).unwrap().spec();
                let (request, note) = (spec.request.unwrap(), if spec.association == 0 { " unassociated" } else { "" });
                format!("{id} {} {}{note}", request.account.as_deref().unwrap_or("-"), request.qos())
            })
            .collect(),
        "breach" => ids.map(|id| world.forecast.as_ref().unwrap().outlook(id).breach.unwrap().describe()).collect(),
        "usage" => (state.share_views(&root, world.now).into_iter().filter(|view| view.raw_usage > 0))
            .map(|view| {
                let own = view.association.unwrap();
                format!("{} {}", format!("{} {}", own.account, own.user).trim(), view.raw_usage)
            })
            .collect(),
        _ => panic!("there is no step {verb:?}"),
    }
}
