//! What can go wrong, and whom it strikes.

use std::ops::Range;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use self::Course::{Flapping, Long, UntilDown};
use self::Lane::{Clocks, Disks, Network, Nodes, Power, Programs, Replicas};
use super::cluster::{Cluster, YEAR_MS};
use super::harm::{Harm, Traffic, both_ways, one_way, power_off};
use super::standin::disk::Ailment;
use super::standin::machine::Trouble;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Network,
    Replicas,
    Disks,
    Clocks,
    Nodes,
    /// The site's own programs and services.
    Programs,
    /// Those of power saving.
    Power,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Course {
    /// Well within SlurmdTimeout.
    Brief,
    /// About as long, or longer.
    Long,
    /// Until some node is declared down, and a little longer. Each election puts that off.
    UntilDown,
    /// Comes and goes, at about the pace of an election.
    Flapping,
}

pub struct Fault {
    pub name: &'static str,
    pub lane: Lane,
    /// Against the others of its lane.
    pub weight: u32,
    pub course: Course,
    pub harms: fn(&mut Aim) -> Vec<Harm>,
}

const fn fault(name: &'static str, lane: Lane, weight: u32, harms: fn(&mut Aim) -> Vec<Harm>) -> Fault {
    Fault { name, lane, weight, course: Course::Brief, harms }
}

impl Fault {
    const fn is(self, course: Course) -> Self {
        Self { course, ..self }
    }
}

pub const FAULTS: &[Fault] = &[
    fault("isolated replica", Network, 3, |aim| both_ways(aim.replica(), &aim.hosts, aim.traffic)),
    fault("minority split off", Network, 3, |aim| aim.split(aim.traffic)),
    fault("replica that cannot send", Network, 2, |aim| one_way(aim.replica(), &aim.replicas, aim.traffic)),
    fault("replica that cannot receive", Network, 2, |aim| one_way(&aim.replicas, aim.replica(), aim.traffic)),
    fault("one link cut", Network, 2, |aim| both_ways(aim.replica(), &aim.replicas[1..2], aim.traffic)),
    fault("flapping split", Network, 3, |aim| aim.split(Traffic::Delayed)).is(Flapping),
    fault("long split", Network, 1, |aim| aim.split(aim.traffic)).is(Long),
    fault("replies held back", Network, 1, |aim| one_way(&aim.replicas, &aim.logins, aim.traffic)),
    fault("delay", Network, 2, |aim| {
        let latency = aim.millis(30..300);
        let others = aim.hosts.iter().filter(|host| **host != aim.replicas[0]);
        others.map(|other| Harm::Latency(aim.replicas[0].clone(), other.clone(), latency)).collect()
    }),
    fault("loss", Network, 2, |aim| vec![Harm::Loss(aim.replicas[0].clone()), Harm::Loss(aim.nodes[0].clone())]),
    fault("replica killed", Replicas, 3, |aim| vec![Harm::Stop(aim.replicas[0].clone())]),
    fault("replica paused", Replicas, 3, |aim| vec![Harm::Freeze(aim.replicas[0].clone())]),
    fault("replica paused for long", Replicas, 1, |aim| vec![Harm::Freeze(aim.replicas[0].clone())]).is(Long),
    fault("replica killed repeatedly", Replicas, 1, |aim| vec![Harm::Stop(aim.replicas[0].clone())]).is(Flapping),
    fault("majority killed", Replicas, 1, |aim| {
        aim.replicas[..=aim.replicas.len() / 2].iter().cloned().map(Harm::Stop).collect()
    }),
    fault("replica terminated", Replicas, 2, |aim| vec![Harm::Terminate(aim.replicas[0].clone())]),
    fault("power loss", Replicas, 3, |aim| power_off(aim.replica(), &aim.hosts)),
    fault("power loss of all replicas", Replicas, 3, |aim| power_off(&aim.replicas, &aim.hosts)),
    fault("long loss of all replicas", Replicas, 1, |aim| power_off(&aim.replicas, &aim.hosts)).is(Long),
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
    fault("agent killed", Nodes, 5, |aim| vec![Harm::Stop(aim.nodes[0].clone())]),
    fault("agent killed repeatedly", Nodes, 2, |aim| vec![Harm::Stop(aim.nodes[0].clone())]).is(Flapping),
    fault("agent paused", Nodes, 3, |aim| vec![Harm::Freeze(aim.nodes[0].clone())]),
    fault("node rebooted", Nodes, 3, |aim| power_off(aim.node(), &aim.hosts)),
    fault("spool lost", Nodes, 2, |aim| vec![Harm::Stop(aim.nodes[0].clone()), Harm::LostSpool(aim.nodes[0].clone())]),
    fault("spool full", Nodes, 1, |aim| aim.trouble(Trouble::FullSpool)),
    fault("node that cannot send", Nodes, 1, |aim| one_way(aim.node(), &aim.replicas, aim.traffic)).is(Long),
    fault("node that cannot receive", Nodes, 1, |aim| one_way(&aim.replicas, aim.node(), aim.traffic)).is(Long),
    fault("node split off with a minority", Nodes, 1, |aim| {
        let (minority, majority) = aim.replicas.split_at(aim.replicas.len() / 2);
        both_ways(&[minority, aim.node()].concat(), majority, aim.traffic)
    })
    .is(Long),
    fault("most nodes cut off", Nodes, 1, |aim| {
        both_ways(&aim.nodes[..=aim.nodes.len() / 2], &aim.replicas, aim.traffic)
    })
    .is(Long),
    fault("long absence of a node", Nodes, 3, |aim| match aim.random.random_range(0..3) {
        0 => aim.isolate_node(),
        1 => vec![Harm::Stop(aim.nodes[0].clone())],
        _ => vec![Harm::Freeze(aim.nodes[0].clone())],
    })
    .is(UntilDown),
    fault("prologs fail", Programs, 4, |aim| aim.trouble(Trouble::PrologFails)),
    fault("prologs hang", Programs, 2, |aim| aim.trouble(Trouble::PrologHangs)),
    fault("controller prologs fail", Programs, 1, |_| vec![Harm::Leaders(Trouble::PrologFails)]),
    fault("controller prologs hang", Programs, 1, |_| vec![Harm::Leaders(Trouble::PrologHangs)]),
    fault("epilogs fail", Programs, 2, |aim| aim.trouble(Trouble::EpilogFails)),
    fault("processes will not die", Programs, 2, |aim| aim.trouble(Trouble::Unkillable)),
    fault("users cannot be looked up", Programs, 2, |aim| aim.trouble(Trouble::NoDirectory)),
    fault("health check fails", Programs, 2, |aim| aim.trouble(Trouble::Unhealthy)),
    fault("ResumeProgram fails", Power, 2, |_| vec![Harm::Leaders(Trouble::ResumeFails)]),
    fault("SuspendProgram fails", Power, 1, |_| vec![Harm::Leaders(Trouble::SuspendFails)]),
];

/// The names under which a report counts the faults.
pub fn names() -> impl Iterator<Item = String> {
    FAULTS.iter().map(Fault::counter)
}

impl Fault {
    pub fn counter(&self) -> String {
        format!("fault: {}", self.name)
    }
}

/// The victims, picked when a fault strikes and it is known who leads.
pub struct Aim {
    /// The first of each is the victim. More often than not, that replica leads.
    replicas: Vec<String>,
    nodes: Vec<String>,
    logins: Vec<String>,
    hosts: Vec<String>,
    traffic: Traffic,
    /// Always the same, since nothing is promised of the time once a quorum of clocks has been wrong.
    bad_clock: String,
    random: StdRng,
}

impl Aim {
    /// It prefers `cued`, the host on which something has just happened.
    pub fn new(cluster: &Cluster, cued: &str, mut random: StdRng) -> Self {
        let (site, ledger) = (&cluster.site, cluster.ledger.lock());
        let (leader, mut replicas, mut nodes) = (ledger.leader(), ledger.replicas.wanted.clone(), site.nodes.clone());
        replicas.shuffle(&mut random);
        nodes.shuffle(&mut random);
        if random.random_bool(0.6) {
            replicas.sort_by_key(|replica| Some(replica) != leader.as_ref());
        }
        if random.random_bool(0.8) {
            [&mut replicas, &mut nodes].into_iter().for_each(|hosts| hosts.sort_by_key(|host| host != cued));
        }
        let traffic = if random.random_bool(0.7) { Traffic::Delayed } else { Traffic::Dropped };
        let (logins, hosts, bad_clock) = (site.logins.clone(), site.hosts(), site.replicas[0].clone());
        Self { replicas, nodes, logins, hosts, traffic, bad_clock, random }
    }

    fn node(&self) -> &[String] {
        &self.nodes[..1]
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
        both_ways(self.node(), &self.replicas, self.traffic)
    }

    fn trouble(&self, trouble: Trouble) -> Vec<Harm> {
        vec![Harm::Node(self.nodes[0].clone(), trouble)]
    }

    fn clock_jump(&mut self, most_ms: i64) -> Vec<Harm> {
        vec![Harm::ClockJump(self.bad_clock.clone(), self.random.random_range(-most_ms..most_ms))]
    }
}
