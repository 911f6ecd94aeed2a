//! The leader's part in power saving, and scenario steps for it. Its programs finish at once, unless they `stall`.
//!
//! | Step | Does |
//! | --- | --- |
//! | `programs` | Shows those that have been run since the last look. |
//! | `boot [always]` | The nodes that are powering up register, now or from now on. `reboot NODE` does so for one. |
//! | `late power_down`, `power_up`, `off`, `failed NODES` | An order arrives that was given for an earlier state. |

use itertools::Itertools;
use muster_proto::Timestamp;
use muster_proto::pb::{self, PowerState, PowerWish, command::Kind};
use muster_scheduler::PowerPace;
use muster_slurm::hostlist;

use crate::scenario::clock;
use crate::world::World;

const PROGRAMS: [(PowerState, &str); 3] = [
    (PowerState::PoweringDown, "SuspendProgram"),
    (PowerState::PoweringUp, "ResumeProgram"),
    (PowerState::Off, "ResumeFailProgram"),
];

#[derive(Default)]
pub struct Power {
    pace: PowerPace,
    listening_since: Timestamp,
    always_boots: bool,
    programs: Vec<String>,
}

impl Power {
    pub fn begin_term(&mut self, now: Timestamp) {
        (self.pace, self.listening_since) = (PowerPace::default(), now);
    }
}

impl World {
    /// Returns whether anything was due.
    pub fn save_power(&mut self) -> bool {
        let state = self.state().clone();
        let mut orders = self.power.pace.orders(&state, self.now, self.power.listening_since);
        for (power, program) in PROGRAMS.into_iter().filter(|_| !self.stalled) {
            let steps = state.nodes().filter_map(|node| Some((node.name.clone(), node.power?)));
            let owed = steps.filter(|(_, step)| step.program_owed && step.state() == power).collect_vec();
            if !owed.is_empty() {
                let nodes = hostlist::compress(owed.iter().map(|(name, _)| name));
                self.power.programs.push(format!("{program} {nodes} {}", clock(self.now)));
                orders.ran.extend(owed.into_iter().map(|(name, step)| (name, step.sequence)));
            }
        }
        if orders == pb::PowerOrders::default() {
            return self.power.always_boots && self.boot();
        }
        self.apply(Kind::Power(orders));
        true
    }

    /// The first second after this one in which the leader has an order, or else `latest`.
    pub fn next_power_order(&self, latest: Timestamp) -> Timestamp {
        let Power { pace, listening_since, .. } = &self.power;
        let is_due = |&time: &_| pace.clone().orders(self.state(), time, *listening_since) != Default::default();
        self.state().site().config().power.as_ref().and_then(|_| (self.now + 1..latest).find(is_due)).unwrap_or(latest)
    }

    /// Returns whether any node was powering up.
    fn boot(&mut self) -> bool {
        let state = self.state().clone();
        let booting = state.nodes().filter(|node| node.power_state() == PowerState::PoweringUp).collect_vec();
        booting.iter().for_each(|node| self.reboot(&node.name));
        !booting.is_empty()
    }

    pub fn reboot(&mut self, node: &str) {
        self.register(node, |report| {
            report.boot_id.push('1');
            report.incarnation.push('1');
        });
    }
}

pub fn step(world: &mut World, verb: &str, rest: &str) -> Option<Vec<String>> {
    match verb {
        "programs" => return Some(std::mem::take(&mut world.power.programs)),
        "boot" => {
            world.power.always_boots |= rest == "always";
            world.boot();
        }
        "late" => {
            let (mut orders, (order, nodes)) = (pb::PowerOrders::default(), rest.split_once(' ').unwrap());
            *match order {
                "power_down" => &mut orders.power_down,
                "power_up" => &mut orders.power_up,
                "off" => &mut orders.off,
                "failed" => &mut orders.failed,
                _ => panic!("there is no order {order:?}"),
            } = hostlist::expand(nodes).unwrap();
            world.apply(Kind::Power(orders));
        }
        _ => return None,
    }
    Some(Vec::new())
}

/// For `sinfo`.
pub fn flags(node: &pb::NodeRecord) -> String {
    let state = (!node.is_on()).then(|| format!(" {:?}", node.power_state()));
    let wish = (node.power_wish() != PowerWish::None).then(|| format!(" wish={:?}", node.power_wish()));
    state.into_iter().chain(wish).collect()
}
