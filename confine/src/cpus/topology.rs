//! The host's sockets, NUMA domains, cores and threads, and how a declared node lies on them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use muster_proto::pb::{NodeConfig, NodeReport};
use nix::unistd::Pid;

use super::{Cpu, CpuSet};
use crate::kernel_files::{explain, if_present, read};

/// The online CPUs that the agent may use. There is at least one.
#[derive(Clone, Debug)]
pub struct Topology {
    /// Socket by socket, and within a socket domain by domain.
    cores: Vec<Core>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Core {
    socket: u32,
    domain: u32,
    threads: Vec<u32>,
}

impl Topology {
    pub fn of_host() -> io::Result<Self> {
        Self::read(Path::new("/sys"), &CpuSet::affinity_of(Pid::this())?)
    }

    pub fn read(sysfs: &Path, allowed: &CpuSet) -> io::Result<Self> {
        let cpu_dir = sysfs.join("devices/system/cpu");
        let domains = read_domains(&sysfs.join("devices/system/node"))?;
        // By package and siblings, since `core_id` repeats between the dies of a package.
        let mut found = BTreeMap::<(i64, CpuSet), Vec<u32>>::new();
        for thread in read_list(&cpu_dir.join("online"))?.iter().filter(|thread| allowed.contains(*thread)) {
            let dir = cpu_dir.join(format!("cpu{thread}/topology"));
            // Some sandboxes show no topology, and some platforms give -1 for the package.
            let package = if_present(read(&dir.join("physical_package_id")))?.and_then(|id| id.parse().ok());
            let siblings = if_present(read_list(&dir.join("thread_siblings_list")))?;
            let core = (package.unwrap_or(-1), siblings.unwrap_or_else(|| CpuSet::from_iter([thread])));
            found.entry(core).or_default().push(thread);
        }
        if found.is_empty() {
            return Err(io::Error::other(format!("{} lists none of the CPUs {allowed}", cpu_dir.display())));
        }
        let packages = BTreeSet::from_iter(found.keys().map(|(package, _)| *package));
        let mut cores = Vec::from_iter(found.into_iter().map(|((package, _), threads)| {
            let socket = packages.range(..package).count() as u32;
            Core { socket, domain: domains.get(&threads[0]).copied().unwrap_or(socket), threads }
        }));
        cores.sort();
        Ok(Self { cores })
    }

    /// A report with only the four counts. Where cores differ, those per socket and per core are rounded down.
    pub fn report(&self) -> NodeReport {
        let (cpus, cores) = (self.threads().count() as u32, self.cores.len() as u32);
        let sockets = self.sockets().count() as u32;
        NodeReport {
            cpus,
            sockets,
            cores_per_socket: cores / sockets,
            threads_per_core: cpus / cores,
            ..NodeReport::default()
        }
    }

    pub(crate) fn threads(&self) -> impl Iterator<Item = u32> {
        self.cores.iter().flat_map(|core| core.threads.iter().copied())
    }

    fn sockets(&self) -> impl Iterator<Item = &[Core]> {
        self.cores.chunk_by(|a, b| a.socket == b.socket)
    }

    /// The node's CPUs in order: as many as it declares, or as the host has if that is fewer, but at least one.
    pub(crate) fn cpus_of(&self, node: &NodeConfig) -> Vec<Cpu> {
        let wanted = node.cpus.max(1) as usize;
        let declared_threads = node.threads_per_core.max(1) as usize;
        let cores = self.cores_of(node);
        let counts_cores = cpus_per_core(node) == 1 && cores.len() >= wanted;
        // Threads that the node does not declare are used only if it has too few without them.
        let most_threads = cores.iter().map(|core| core.threads.len()).max().unwrap_or(1);
        let suffices = |each: &usize| cores.iter().map(|core| core.threads.len().min(*each)).sum::<usize>() >= wanted;
        let used = (declared_threads..most_threads).find(suffices).unwrap_or(most_threads);

        let mut cpus = Vec::new();
        for (core, Core { socket, domain, threads }) in (0..).zip(cores) {
            let pieces = threads[..used.min(threads.len())].chunks(if counts_cores { used } else { 1 });
            let cpu = Cpu { core, socket: *socket, domain: *domain, ..Cpu::default() };
            cpus.extend(pieces.map(|threads| Cpu { threads: threads.to_vec(), ..cpu.clone() }));
        }
        cpus.truncate(wanted);
        for socket in cpus.chunk_by_mut(|a, b| a.socket == b.socket) {
            let socket_size = socket.len() as u32;
            for core in socket.chunk_by_mut(|a, b| a.core == b.core) {
                let core_size = core.len() as u32;
                core.iter_mut().for_each(|cpu| (cpu.core_size, cpu.socket_size) = (core_size, socket_size));
            }
        }
        cpus
    }

    /// A node with the host's sockets but fewer cores leaves out the last cores of each, not the last socket.
    fn cores_of(&self, node: &NodeConfig) -> Vec<&Core> {
        let each = node.cores_per_socket.max(1) as usize;
        let fits = |socket: &[Core]| {
            socket.len() >= each && socket[..each].iter().all(|core| core.threads.len() >= cpus_per_core(node))
        };
        let matches = self.sockets().count() == node.sockets as usize && self.sockets().all(fits);
        self.sockets().flat_map(|socket| if matches { &socket[..each] } else { socket }).collect()
    }

    /// The threads of cores that are numbered as `Cores=` numbers them. Numbers beyond the host wrap around.
    pub(crate) fn threads_of_cores(&self, node: &NodeConfig, cores: &[u32]) -> CpuSet {
        let (cpus, each) = (self.cpus_of(node), cpus_per_core(node));
        let places = cores.iter().flat_map(|core| (*core as usize * each..).take(each));
        super::threads_of(places.map(|place| &cpus[place % cpus.len()]))
    }
}

fn cpus_per_core(node: &NodeConfig) -> usize {
    let counts_threads = node.cpus > node.sockets.saturating_mul(node.cores_per_socket);
    if counts_threads { node.threads_per_core.max(1) as usize } else { 1 }
}

fn read_list(file: &Path) -> io::Result<CpuSet> {
    CpuSet::parse(&read(file)?).ok_or_else(|| io::Error::other(format!("{} is no list of CPUs", file.display())))
}

/// Each thread's NUMA node. A kernel without NUMA has no such directory.
fn read_domains(dir: &Path) -> io::Result<BTreeMap<u32, u32>> {
    let mut domains = BTreeMap::new();
    for entry in if_present(fs::read_dir(dir).map_err(|error| explain(error, "list", dir)))?.into_iter().flatten() {
        let entry = entry?;
        if let Some(domain) = entry.file_name().to_str().and_then(|name| name.strip_prefix("node")?.parse().ok()) {
            let threads = if_present(read_list(&entry.path().join("cpulist")))?.unwrap_or_default();
            domains.extend(threads.iter().map(|thread| -> (u32, u32) { (thread, domain) }));
        }
    }
    Ok(domains)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Numbered as x86 usually is: every core's first thread, then every core's second. A socket is two domains.
    pub fn uniform(sockets: u32, cores_per_socket: u32, threads: u32) -> Topology {
        let all = sockets * cores_per_socket;
        let cores = (0..all).map(|core| Core {
            socket: core / cores_per_socket,
            domain: core * 2 / cores_per_socket,
            threads: (0..threads).map(|thread| core + thread * all).collect(),
        });
        Topology { cores: cores.collect() }
    }

    pub fn declared(cpus: u32, sockets: u32, cores_per_socket: u32, threads_per_core: u32) -> NodeConfig {
        NodeConfig { cpus, sockets, cores_per_socket, threads_per_core, ..NodeConfig::default() }
    }

    /// Packages 3 and 8 take the numbers in turn, and siblings are 4 apart. CPU 6 is offline.
    fn odd_sysfs() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let put = |file: String, text: String| {
            let file = root.path().join("devices/system").join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text + "\n").unwrap();
        };
        put("cpu/online".into(), "0-5,7".into());
        for thread in [0, 1, 2, 3, 4, 5, 7] {
            let siblings = if thread == 2 { "2".into() } else { format!("{},{}", thread % 4, thread % 4 + 4) };
            put(format!("cpu/cpu{thread}/topology/thread_siblings_list"), siblings);
            put(format!("cpu/cpu{thread}/topology/physical_package_id"), [8, 3][thread % 2].to_string());
        }
        for (node, list) in [(0, "0,2,4"), (2, "3,7"), (5, "1,5"), (6, "")] {
            put(format!("node/node{node}/cpulist"), list.into());
        }
        put("node/possible".into(), "0-6".into());
        root
    }

    fn cores(topology: &Topology) -> Vec<(u32, u32, &[u32])> {
        topology.cores.iter().map(|core| (core.socket, core.domain, &core.threads[..])).collect()
    }

    fn counts(topology: &Topology) -> [u32; 4] {
        let report = topology.report();
        [report.cpus, report.sockets, report.cores_per_socket, report.threads_per_core]
    }

    #[test]
    fn orders_odd_numberings_and_skips_offline_cpus() {
        let found = Topology::read(odd_sysfs().path(), &(0..64).collect()).unwrap();
        assert_eq!(cores(&found), [(0, 2, &[3, 7][..]), (0, 5, &[1, 5]), (1, 0, &[0, 4]), (1, 0, &[2])]);
        assert_eq!(counts(&found), [7, 2, 2, 1]);
    }

    #[test]
    fn sees_only_the_cpus_that_the_agent_may_use() {
        let sysfs = odd_sysfs();
        let found = Topology::read(sysfs.path(), &CpuSet::from_iter([1, 3, 5, 7])).unwrap();
        assert_eq!(counts(&found), [4, 1, 2, 2]);
        assert!(Topology::read(sysfs.path(), &CpuSet::from_iter([6])).is_err());
    }

    #[test]
    fn sockets_stand_in_for_domains_without_numa() {
        let sysfs = odd_sysfs();
        fs::remove_dir_all(sysfs.path().join("devices/system/node")).unwrap();
        let found = Topology::read(sysfs.path(), &(0..2).collect()).unwrap();
        assert_eq!(cores(&found), [(0, 0, &[1][..]), (1, 1, &[0])]);
    }

    #[test]
    fn lays_a_declared_node_on_the_host() {
        let lay = |node| {
            let cpus = uniform(2, 2, 2).cpus_of(&node);
            Vec::from_iter(cpus.iter().map(|cpu| crate::cpus::threads_of([cpu]).to_string())).join(" ")
        };
        assert_eq!(lay(declared(8, 2, 2, 2)), "0 4 1 5 2 6 3 7");
        assert_eq!(lay(declared(4, 2, 2, 2)), "0,4 1,5 2,6 3,7", "its CPUs are cores");
        assert_eq!(lay(declared(4, 2, 2, 1)), "0 1 2 3", "it has no use for second threads");
        assert_eq!(lay(declared(8, 8, 1, 1)), "0 4 1 5 2 6 3 7", "it needs them after all");
        assert_eq!(lay(declared(4, 2, 1, 2)), "0 4 2 6", "it leaves a core of each socket");
        assert_eq!(lay(declared(64, 1, 64, 1)), "0 4 1 5 2 6 3 7", "it is larger than the host");
    }

    #[test]
    fn numbers_cores_socket_by_socket() {
        let host = uniform(2, 2, 2);
        assert_eq!(host.threads_of_cores(&declared(8, 2, 2, 2), &[2, 3]).to_string(), "2-3,6-7");
        assert_eq!(host.threads_of_cores(&declared(4, 2, 2, 2), &[1]).to_string(), "1,5");
        assert_eq!(host.threads_of_cores(&declared(32, 2, 8, 2), &[13]).to_string(), "1,5");
    }
}
