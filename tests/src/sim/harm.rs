//! The single injuries that faults are made of, and how each is done and undone.

use std::time::Duration;

use rand::RngExt;

use super::cluster::Cluster;
use super::standin::clock::now;
use super::standin::disk::Ailment;
use super::standin::machine::Trouble;

/// What becomes of traffic that meets a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    /// It is retransmitted, and arrives afterwards.
    Delayed,
    /// It is gone, so its connection hangs until someone gives up on it.
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// From one host to another.
    Cut(String, String, Traffic),
    /// Between two hosts.
    Latency(String, String, Duration),
    Loss(String),
    /// SIGKILL, and no restart while it lasts.
    Stop(String),
    /// SIGSTOP, then SIGCONT.
    Freeze(String),
    Terminate(String),
    /// Comes after the host's `Cut`s and `Stop`: see [`power_off`].
    NoPower(String),
    Disk(String, Ailment),
    /// Sets a clock forward by so many milliseconds, and back afterwards.
    ClockJump(String, i64),
    /// Comes after the node's `Stop`.
    LostSpool(String),
    Node(String, Trouble),
    /// Of the programs that any leader runs.
    Leaders(Trouble),
}

pub fn one_way(from: &[String], to: &[String], traffic: Traffic) -> Vec<Harm> {
    let links = from.iter().flat_map(|from| to.iter().filter(move |to| *to != from).map(move |to| (from, to)));
    links.map(|(from, to)| Harm::Cut(from.clone(), to.clone(), traffic)).collect()
}

pub fn both_ways(some: &[String], others: &[String], traffic: Traffic) -> Vec<Harm> {
    [one_way(some, others, traffic), one_way(others, some, traffic)].concat()
}

/// The hosts close no connection, their disks forget, and their jobs die.
pub fn power_off(victims: &[String], hosts: &[String]) -> Vec<Harm> {
    let dark = victims.iter().flat_map(|host| [Harm::Stop(host.clone()), Harm::NoPower(host.clone())]);
    both_ways(victims, hosts, Traffic::Dropped).into_iter().chain(dark).collect()
}

/// For the timeline, where a list of every link would hide the rest.
pub fn describe(harms: &[Harm]) -> String {
    let is_link = |harm: &&Harm| matches!(harm, Harm::Cut(..) | Harm::Latency(..));
    let (links, others): (Vec<_>, Vec<_>) = harms.iter().partition(is_link);
    match (&links[..], others.is_empty()) {
        ([first, more @ ..], true) => format!("{first:?} and {} more links", more.len()),
        _ => others.iter().map(|harm| format!("{harm:?}")).collect::<Vec<_>>().join(" "),
    }
    .replace('"', "")
}

impl Cluster {
    pub fn inflict(&mut self, harms: &[Harm]) {
        for harm in harms {
            let causes = self.harms.entry(harm.clone()).or_default();
            *causes += 1;
            if *causes == 1 {
                self.set(harm, true);
            }
        }
    }

    pub fn repair(&mut self, harms: &[Harm]) {
        for harm in harms.iter().rev() {
            let causes = self.harms.get_mut(harm).expect("it was inflicted");
            *causes -= 1;
            if *causes == 0 {
                self.harms.remove(harm);
                self.set(harm, false);
            }
        }
    }

    /// Takes down the nodes that have run RebootProgram, and brings them back a little later.
    pub fn obey_reboots(&mut self) {
        for (node, machine) in self.machines.clone().iter() {
            let dark = |cluster: &Self| power_off(std::slice::from_ref(node), &cluster.site.hosts());
            let shutdown = machine.lock().due_shutdown();
            if let Some(issued) = shutdown {
                self.ledger.lock().shutting_down(node, issued);
                self.rebooting.insert(node.clone(), now() + Duration::from_millis(self.random.random_range(200..1500)));
                self.inflict(&dark(self));
            } else if self.rebooting.get(node).is_some_and(|&back| now() >= back) {
                self.rebooting.remove(node);
                self.repair(&dark(self));
            }
        }
    }

    /// Switches nodes off and on as the programs of power saving have asked.
    pub fn obey_outlets(&mut self) {
        let (outlets, site) = (self.programs.outlets.clone(), self.site.clone());
        for node in site.nodes.iter().filter(|_| site.power.is_some()) {
            let is_expected_on = self.ledger.lock().decided.is_on(node);
            let Some(is_on) = outlets.advance(node, is_expected_on) else { continue };
            self.ledger.lock().note_count(if is_on { "nodes switched on" } else { "nodes switched off" }, node);
            let dark = power_off(std::slice::from_ref(node), &site.hosts());
            if is_on { self.repair(&dark) } else { self.inflict(&dark) }
        }
    }

    /// A node that is off is no fault, as long as the cluster knows.
    pub fn is_harmed(&self) -> bool {
        let is_saving = |node: &&String| self.programs.outlets.is_off(node) && !self.ledger.lock().decided.is_on(node);
        let dark = |node| power_off(std::slice::from_ref(node), &self.site.hosts()).len();
        self.harms.values().sum::<u32>() as usize > self.site.nodes.iter().filter(is_saving).map(dark).sum()
    }

    fn set(&mut self, harm: &Harm, begins: bool) {
        const DAEMON: &str = "the host has a daemon";
        match harm {
            Harm::Cut(from, to, Traffic::Delayed) => self.wires.set_blocked(from, to, begins),
            Harm::Cut(from, to, Traffic::Dropped) if begins => self.sim.partition_oneway(&**from, &**to),
            Harm::Cut(from, to, Traffic::Dropped) => self.sim.repair_oneway(&**from, &**to),
            Harm::Latency(one, other, latency) if begins => self.sim.set_link_latency(&**one, &**other, *latency),
            Harm::Latency(one, other, _) => {
                self.sim.set_link_latency(&**one, &**other, Duration::ZERO);
                self.sim.set_link_max_message_latency(&**one, &**other, self.latency);
            }
            Harm::Loss(host) => self.wires.set_lossy(host, begins),
            Harm::Stop(host) => {
                let daemon = self.daemons.get_mut(host).expect(DAEMON);
                (daemon.running, daemon.is_stopped) = (None, begins);
            }
            Harm::Freeze(host) => self.daemons.get_mut(host).expect(DAEMON).is_frozen = begins,
            Harm::Terminate(host) if begins => {
                self.daemons[host].running.iter().for_each(|it| it.terminate.notify_one())
            }
            Harm::NoPower(host) if begins => {
                self.sim.crash(&**host);
                self.disks.get(host).inspect(|disk| disk.lock().lose_power(&mut self.random));
                self.machines.get(host).inspect(|machine| machine.lock().reboot());
            }
            Harm::NoPower(host) => self.sim.bounce(&**host),
            Harm::Disk(host, ailment) => self.disks[host].lock().ailment = begins.then_some(*ailment),
            Harm::ClockJump(host, millis) => self.clocks[host].jump(if begins { *millis } else { -millis }),
            Harm::LostSpool(node) if begins => self.machines[node].lock().lose_spool(),
            Harm::Node(node, trouble) => self.machines[node].lock().set_trouble(*trouble, begins),
            Harm::Leaders(trouble) => self.programs.set_trouble(*trouble, begins),
            Harm::Terminate(_) | Harm::LostSpool(_) => {}
        }
    }
}
