//! When faults strike. Those of one track follow one another, and the tracks overlap.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::cluster::Cluster;
use super::faults::Lane::{Clocks, Disks, Network, Nodes, Power, Programs, Replicas};
use super::faults::{Aim, Course, FAULTS, Fault, Lane};
use super::harm::{Harm, describe};
use super::ledger::{Cue, Ledger};
use super::site::NodeLoss;
use super::standin::clock::{TICK, now};

/// No fault begins later.
pub const TROUBLE: Duration = Duration::from_secs(14);
/// How much later one may end. An idle cluster that waits for it teaches little.
const AFTERMATH: Duration = Duration::from_secs(2);
/// How long a fault may wait for its cue.
const AMBUSH: Duration = Duration::from_secs(1);
/// A little over how much later than a node's going down its leases are waited out.
const FENCING: Duration = Duration::from_secs(3);

/// A name, and each track's lane with the longest pause between its faults, in milliseconds.
type Weather = (&'static str, &'static [(Lane, u64)]);

const WEATHERS: [Weather; 4] = [
    ("mixed", &[(Network, 4500), (Replicas, 4500), (Disks, 4500), (Clocks, 4500), (Nodes, 4500), (Programs, 3000)]),
    // Each election puts off every verdict on a node.
    (
        "hard on nodes",
        &[(Nodes, 1500), (Nodes, 2500), (Nodes, 4500), (Network, 12_000), (Replicas, 12_000), (Programs, 3000)],
    ),
    ("hard on the network", &[(Network, 1000), (Network, 2500), (Disks, 6000), (Nodes, 2500), (Programs, 6000)]),
    (
        "hard on everything",
        &[
            (Network, 2000),
            (Replicas, 2000),
            (Replicas, 5000),
            (Disks, 2000),
            (Clocks, 1000),
            (Nodes, 1000),
            (Nodes, 3000),
            (Programs, 2000),
        ],
    ),
];

enum Stage {
    Waiting { until: Duration, cue: Option<Cue> },
    Striking { harms: Vec<Harm>, until: Duration, is_on: bool, next_flap: Duration, downs_before: u64 },
}

struct Track {
    /// The one that strikes now, or next.
    fault: &'static Fault,
    stage: Stage,
    longest_pause_ms: u64,
    random: StdRng,
}

pub struct Schedule(Vec<Track>);

impl Schedule {
    /// Leaves some tracks out, so that some seeds are calm enough to get far with the others. Successive
    /// seeds begin each lane with successive faults, so that a few seeds try them all.
    pub fn new(seed: u64, random: &mut StdRng, ledger: &mut Ledger) -> Self {
        let (weather, lanes) = WEATHERS.choose(random).expect("there is weather");
        ledger.note_count(&format!("weather: {weather}"), "the faults begin");
        let power = ledger.site.power.map(|_| (Power, 6000));
        let tracks = lanes.iter().chain(&power).zip(0..).filter_map(|(&(lane, longest_pause_ms), place)| {
            let faults: Vec<_> = FAULTS.iter().filter(|fault| fault.lane == lane).collect();
            let fault = faults[(seed.wrapping_add(5 * place) % faults.len() as u64) as usize];
            let mut random = StdRng::from_rng(random);
            let stage = Stage::waiting(lane, longest_pause_ms.max(3000), &mut random);
            random.random_bool(0.85).then_some(Track { fault, stage, longest_pause_ms, random })
        });
        Self(tracks.collect())
    }

    pub fn is_over(&self) -> bool {
        now() >= TROUBLE && self.0.iter().all(|track| matches!(track.stage, Stage::Waiting { .. }))
    }

    pub fn advance(&mut self, cluster: &mut Cluster) {
        self.0.iter_mut().for_each(|track| track.advance(cluster));
    }
}

fn next_flap(random: &mut StdRng) -> Duration {
    now() + Duration::from_millis(random.random_range(50..700))
}

fn downs(cluster: &Cluster) -> u64 {
    cluster.ledger.lock().counted("nodes declared down")
}

impl Stage {
    fn waiting(lane: Lane, longest_pause_ms: u64, random: &mut StdRng) -> Self {
        let cues: &[Cue] = match lane {
            Nodes => &[Cue::Start, Cue::Launch, Cue::Prolog, Cue::Exit, Cue::Verdict],
            Programs => &[Cue::Launch],
            Power => &[Cue::PowerOrder],
            _ => &[
                Cue::Start,
                Cue::Acknowledgement,
                Cue::Election,
                Cue::Verdict,
                Cue::Membership,
                Cue::Snapshot,
                Cue::Program,
            ],
        };
        let cue = cues.choose(random).copied().filter(|_| random.random_bool(0.8));
        Self::Waiting { until: now() + Duration::from_millis(random.random_range(0..longest_pause_ms)), cue }
    }
}

impl Track {
    fn advance(&mut self, cluster: &mut Cluster) {
        let now = now();
        match &mut self.stage {
            Stage::Waiting { until, cue } if now < TROUBLE && now + AMBUSH >= *until => {
                let cued = cue.and_then(|cue| cluster.ledger.lock().cued(cue).map(String::from));
                if cued.is_some() || now >= *until + if cue.is_some() { AMBUSH } else { Duration::ZERO } {
                    self.strike(cluster, &cued.unwrap_or_default());
                }
            }
            Stage::Striking { harms, until, is_on, .. } if now >= (*until).min(TROUBLE + AFTERMATH) => {
                cluster.repair(if *is_on { harms } else { &[] });
                cluster.ledger.lock().note(format_args!("over: {}", self.fault.name));
                let lane = self.fault.lane;
                let next = FAULTS.choose_weighted(&mut self.random, |it| if it.lane == lane { it.weight } else { 0 });
                self.fault = next.expect("every lane has faults");
                self.stage = Stage::waiting(lane, self.longest_pause_ms, &mut self.random);
            }
            Stage::Striking { until, downs_before, .. }
                if self.fault.course == Course::UntilDown && downs(cluster) == *downs_before =>
            {
                *until += TICK;
            }
            Stage::Striking { harms, is_on, next_flap: flap, .. } if now >= *flap => {
                (*is_on, *flap) = (!*is_on, next_flap(&mut self.random));
                if *is_on { cluster.inflict(harms) } else { cluster.repair(harms) }
            }
            _ => {}
        }
    }

    fn strike(&mut self, cluster: &mut Cluster, cued: &str) {
        let (fault, random, site) = (self.fault, &mut self.random, &cluster.site);
        let harms = (fault.harms)(&mut Aim::new(cluster, cued, StdRng::from_rng(random)));
        let brief = Duration::from_millis(random.random_range(100..2500));
        let fencing = if site.node_loss != NodeLoss::Requeue && random.random() { FENCING } else { Duration::ZERO };
        let (lasts, next_flap) = match fault.course {
            Course::Brief => (brief, Duration::MAX),
            Course::UntilDown => (brief + fencing, Duration::MAX),
            // Some end as the timeout does.
            Course::Long => (site.slurmd_timeout * 4 / 5 + brief + fencing, Duration::MAX),
            Course::Flapping => (2 * brief, next_flap(random)),
        };
        cluster.ledger.lock().note_count(&fault.counter(), describe(&harms));
        cluster.inflict(&harms);
        let downs_before = downs(cluster);
        self.stage = Stage::Striking { harms, until: now() + lasts, is_on: true, next_flap, downs_before };
    }
}
