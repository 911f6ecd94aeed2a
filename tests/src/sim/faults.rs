//! What goes wrong, and when. Faults of one lane follow one another, and the lanes overlap.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use self::Lane::{Clocks, Disks, Network, Nodes, Replicas};
use super::cluster::{Cluster, YEAR_MS};
use super::harm::{Harm, Traffic, both_ways, describe, one_way, power_off};
use super::site::{SLURMD_TIMEOUT, Site};
use super::standin::clock::{TICK, now};
use super::standin::disk::Ailment;

/// No fault begins later.
pub const TROUBLE: Duration = Duration::from_secs(14);
/// How long a fault may wait for its cue.
const AMBUSH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Network,
    Replicas,
    Disks,
    Clocks,
    Nodes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Course {
    /// Well within SlurmdTimeout.
    Brief,
    /// Beyond it.
    Long,
    /// Until some node is declared down, and a little longer. Each election puts that off.
    UntilDown,
    /// Comes and goes, at about the pace of an election.
    Flapping,
}

struct Fault {
    name: &'static str,
    lane: Lane,
    /// Against the others of its lane. With 0 it can only come first, which suits a long one: after a late
    /// start it would leave an idle cluster waiting.
    weight: u32,
    course: Course,
    harms: fn(&mut Aim) -> Vec<Harm>,
}

const fn fault(name: &'static str, lane: Lane, weight: u32, harms: fn(&mut Aim) -> Vec<Harm>) -> Fault {
    Fault { name, lane, weight, course: Course::Brief, harms }
}

impl Fault {
    const fn is(self, course: Course) -> Self {
        Self { course, ..self }
    }
}

const FAULTS: &[Fault] = &[
    fault("isolated replica", Network, 3, |aim| both_ways(aim.replica(), &aim.hosts, aim.traffic)),
    fault("minority split off", Network, 3, |aim| aim.split(aim.traffic)),
    fault("replica that cannot send", Network, 2, |aim| one_way(aim.replica(), &aim.replicas, aim.traffic)),
    fault("replica that cannot receive", Network, 2, |aim| one_way(&aim.replicas, aim.replica(), aim.traffic)),
    fault("one link cut", Network, 2, |aim| both_ways(aim.replica(), &aim.replicas[1..2], aim.traffic)),
    fault("flapping split", Network, 3, |aim| aim.split(Traffic::Delayed)).is(Course::Flapping),
    fault("delay", Network, 2, |aim| {
        let latency = aim.millis(30..300);
        let others = aim.hosts.iter().filter(|host| **host != aim.replicas[0]);
        others.map(|other| Harm::Latency(aim.replicas[0].clone(), other.clone(), latency)).collect()
    }),
    fault("loss", Network, 2, |aim| vec![Harm::Loss(aim.replicas[0].clone()), Harm::Loss(aim.node.clone())]),
    fault("replica killed", Replicas, 3, |aim| vec![Harm::Stop(aim.replicas[0].clone())]),
    fault("replica paused", Replicas, 3, |aim| vec![Harm::Freeze(aim.replicas[0].clone())]),
    fault("replica terminated", Replicas, 2, |aim| vec![Harm::Terminate(aim.replicas[0].clone())]),
    fault("power loss", Replicas, 3, |aim| power_off(aim.replica(), &aim.hosts)),
    fault("power loss of all replicas", Replicas, 3, |aim| power_off(&aim.replicas, &aim.hosts)),
    fault("long loss of all replicas", Replicas, 0, |aim| power_off(&aim.replicas, &aim.hosts)).is(Course::Long),
    fault("slow disk", Disks, 2, |aim| vec![Harm::Disk(aim.replicas[0].clone(), Ailment::Slow(aim.millis(50..900)))]),
    fault("slow disks on all replicas", Disks, 2, |aim| {
        let slow = Ailment::Slow(aim.millis(50..200));
        aim.replicas.iter().map(|replica| Harm::Disk(replica.clone(), slow)).collect()
    }),
    fault("full disk", Disks, 1, |aim| vec![Harm::Disk(aim.replicas[0].clone(), Ailment::Full)]),
    fault("failing disk", Disks, 1, |aim| vec![Harm::Disk(aim.replicas[0].clone(), Ailment::Failing)]),
    fault("clock skew", Clocks, 1, |aim| aim.clock_jump(30_000)),
    fault("clock jump", Clocks, 1, |aim| aim.clock_jump(YEAR_MS)),
    fault("isolated node", Nodes, 3, |aim| aim.isolate_node()),
    fault("agent killed", Nodes, 5, |aim| vec![Harm::Stop(aim.node.clone())]),
    fault("agent paused", Nodes, 3, |aim| vec![Harm::Freeze(aim.node.clone())]),
    fault("node rebooted", Nodes, 3, |aim| power_off(std::slice::from_ref(&aim.node), &aim.hosts)),
    fault("spool lost", Nodes, 2, |aim| vec![Harm::Stop(aim.node.clone()), Harm::LostSpool(aim.node.clone())]),
    fault("long absence of a node", Nodes, 0, |aim| match aim.random.random_range(0..3) {
        0 => aim.isolate_node(),
        1 => vec![Harm::Stop(aim.node.clone())],
        _ => vec![Harm::Freeze(aim.node.clone())],
    })
    .is(Course::UntilDown),
];

/// The names under which a report counts the faults.
pub fn names() -> impl Iterator<Item = String> {
    FAULTS.iter().map(Fault::counter)
}

impl Fault {
    fn counter(&self) -> String {
        format!("fault: {}", self.name)
    }
}

/// The victims, picked when a fault strikes and it is known who leads.
struct Aim {
    /// The first is the victim, and more often than not the leader.
    replicas: Vec<String>,
    node: String,
    hosts: Vec<String>,
    traffic: Traffic,
    /// Always the same, since nothing is promised of the time once a quorum of clocks has been wrong.
    bad_clock: String,
    random: StdRng,
}

impl Aim {
    fn new(site: &Site, leader: Option<&str>, mut random: StdRng) -> Self {
        let mut replicas = site.replicas.clone();
        replicas.shuffle(&mut random);
        if random.random_bool(0.6) {
            replicas.sort_by_key(|replica| Some(replica.as_str()) != leader);
        }
        let node = site.nodes.choose(&mut random).expect("there are nodes").clone();
        let traffic = if random.random_bool(0.7) { Traffic::Delayed } else { Traffic::Dropped };
        Self { replicas, node, hosts: site.hosts(), traffic, bad_clock: site.replicas[0].clone(), random }
    }

    fn replica(&self) -> &[String] {
        &self.replicas[..1]
    }

    fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(range))
    }

    /// Clients and agents still reach both sides.
    fn split(&self, traffic: Traffic) -> Vec<Harm> {
        let (minority, majority) = self.replicas.split_at(self.replicas.len() / 2);
        both_ways(minority, majority, traffic)
    }

    fn isolate_node(&self) -> Vec<Harm> {
        both_ways(std::slice::from_ref(&self.node), &self.replicas, self.traffic)
    }

    fn clock_jump(&mut self, most_ms: i64) -> Vec<Harm> {
        vec![Harm::ClockJump(self.bad_clock.clone(), self.random.random_range(-most_ms..most_ms))]
    }
}

/// The narrow windows that chance alone would seldom hit.
#[derive(Clone, Copy)]
pub enum Cue {
    /// The leader has logged a start, and no other replica has it yet.
    Start,
    /// A client has just been given a job id.
    Acknowledgement,
}

enum Stage {
    Waiting { until: Duration, cue: Option<Cue> },
    Striking { harms: Vec<Harm>, until: Duration, is_on: bool, next_flap: Duration },
}

/// One lane's course through a run.
struct Track {
    /// The one that strikes now, or next.
    fault: &'static Fault,
    stage: Stage,
    random: StdRng,
}

pub struct Schedule(Vec<Track>);

impl Schedule {
    /// Leaves some lanes out, so that some seeds are calm enough to get far with the others. Successive
    /// seeds begin each lane with successive faults, so that a few seeds try them all.
    pub fn new(seed: u64, random: &mut StdRng) -> Self {
        let tracks = [Network, Replicas, Disks, Clocks, Nodes].into_iter().filter_map(|lane| {
            let faults: Vec<_> = FAULTS.iter().filter(|fault| fault.lane == lane).collect();
            let (fault, mut random) = (faults[(seed % faults.len() as u64) as usize], StdRng::from_rng(random));
            random.random_bool(0.85).then(|| Track { fault, stage: Stage::waiting(&mut random), random })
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

impl Stage {
    fn waiting(random: &mut StdRng) -> Self {
        let cue = *[None, Some(Cue::Start), Some(Cue::Acknowledgement)].choose(random).expect("there are cues");
        Self::Waiting { until: now() + Duration::from_millis(random.random_range(200..4500)), cue }
    }
}

impl Track {
    fn advance(&mut self, cluster: &mut Cluster) {
        let now = now();
        match &mut self.stage {
            Stage::Waiting { until, cue }
                if now >= *until
                    && now < TROUBLE
                    && (now >= *until + AMBUSH || cue.is_none_or(|cue| cluster.ledger.lock().is_at(cue))) =>
            {
                self.strike(cluster);
            }
            Stage::Striking { until, .. }
                if self.fault.course == Course::UntilDown
                    && now < TROUBLE + 2 * SLURMD_TIMEOUT
                    && cluster.ledger.lock().counted("nodes declared down") == 0 =>
            {
                *until += TICK;
            }
            Stage::Striking { harms, until, is_on, .. } if now >= *until => {
                cluster.repair(if *is_on { harms } else { &[] });
                cluster.ledger.lock().note(format_args!("over: {}", self.fault.name));
                let lane = self.fault.lane;
                let next = FAULTS.choose_weighted(&mut self.random, |it| if it.lane == lane { it.weight } else { 0 });
                (self.fault, self.stage) = (next.expect("every lane has faults"), Stage::waiting(&mut self.random));
            }
            Stage::Striking { harms, is_on, next_flap: flap, .. } if now >= *flap => {
                (*is_on, *flap) = (!*is_on, next_flap(&mut self.random));
                if *is_on { cluster.inflict(harms) } else { cluster.repair(harms) }
            }
            _ => {}
        }
    }

    fn strike(&mut self, cluster: &mut Cluster) {
        let (fault, random) = (self.fault, &mut self.random);
        let leader = cluster.ledger.lock().leader();
        let harms = (fault.harms)(&mut Aim::new(&cluster.site, leader.as_deref(), StdRng::from_rng(random)));
        let brief = Duration::from_millis(random.random_range(100..2500));
        let (lasts, next_flap) = match fault.course {
            Course::Brief | Course::UntilDown => (brief, Duration::MAX),
            Course::Long => (SLURMD_TIMEOUT + brief, Duration::MAX),
            Course::Flapping => (2 * brief, next_flap(random)),
        };
        cluster.ledger.lock().note_count(&fault.counter(), describe(&harms));
        cluster.inflict(&harms);
        self.stage = Stage::Striking { harms, until: now() + lasts, is_on: true, next_flap };
    }
}
