//! A node with a name of its own, whose runs are cleared away however a test ends.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use muster_confine::{BoundTask, Confinement, Confiner, LeafCgroup, Surveyor, Topology};
use muster_proto::pb::{self, ConfinementConfig, GresShare, RunId, Share};
use nix::unistd::Pid;
use prost::Message;

/// Harmless devices that stand in for GPUs 0 to 2.
pub const GPUS: [&str; 3] = ["/dev/zero", "/dev/full", "/dev/random"];

pub struct Node {
    pub confiner: Confiner,
    pub settings: pb::NodeSettings,
    pub spool: String,
    runs: Vec<Confinement>,
}

impl Node {
    /// It has two CPUs, and `Err` holds what cannot be enforced.
    pub fn new(config: ConfinementConfig) -> Result<Self, Vec<String>> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let spool = format!("{}x{}", Pid::this(), COUNT.fetch_add(1, Ordering::Relaxed));
        let gpus = pb::GresConfig {
            name: "gpu".into(),
            count: 3,
            device_files: GPUS.map(String::from).into(),
            device_cores: [0, 1, 1].map(|core| pb::CoreList { cores: vec![core] }).into(),
            ..Default::default()
        };
        let node = pb::NodeConfig {
            name: "n1".into(),
            cpus: 2,
            sockets: 1,
            cores_per_socket: 2,
            threads_per_core: 1,
            memory: 1000,
            gres: vec![gpus],
            ..Default::default()
        };
        let settings = pb::NodeSettings {
            cluster_name: "test".into(),
            node: Some(node),
            execution: Some(pb::ExecutionConfig { confinement: Some(config), ..Default::default() }),
            ..Default::default()
        };
        let mut confiner = Confiner::new(Topology::of_host().unwrap(), &spool);
        let unenforced = confiner.configure(&settings, &[]);
        assert!(confiner.configure(&settings, &[]).is_empty(), "it says so only once");
        if unenforced.is_empty() { Ok(Self { confiner, settings, spool, runs: Vec::new() }) } else { Err(unenforced) }
    }

    /// One under each version of cgroups that can enforce all of `config` here.
    pub fn under_each_version(what: &str, config: ConfinementConfig) -> impl Iterator<Item = Self> {
        [1, 2].into_iter().filter_map(move |cgroup_version| {
            let skip = |causes: &Vec<String>| match nix::unistd::geteuid().is_root() {
                true => println!("skipped: {what} under cgroup v{cgroup_version} ({})", causes.join("; ")),
                false => println!("skipped: {what} under cgroup v{cgroup_version} (needs root)"),
            };
            Self::new(ConfinementConfig { cgroup_version, ..config.clone() }).inspect_err(skip).ok()
        })
    }

    /// Admits a run, and returns its confinement as a supervisor would read it from the record.
    pub fn admit(&mut self, job: u64, share: Share) -> Confinement {
        let survey = Surveyor::default().survey(self.settings.node.as_ref().unwrap());
        let record = self.confiner.admit(run(job), &share, 1, 1, &survey).confinement.encode_to_vec();
        let confinement = Confinement::decode(&record[..]).unwrap();
        self.runs.push(confinement.clone());
        confinement
    }

    pub fn start(&mut self, job: u64, share: Share) -> Confinement {
        let confinement = self.admit(job, share);
        confinement.create_cgroup().unwrap();
        confinement
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for cgroup in self.runs.iter().filter_map(Confinement::cgroup) {
            _ = (0..100).find_map(|_| cgroup.remove().ok());
        }
    }
}

pub fn run(job: u64) -> RunId {
    RunId { job, ..RunId::default() }
}

pub fn cpus(cpus: u32) -> Share {
    Share { cpus, ..Share::default() }
}

pub fn gpus(devices: &[u32]) -> Vec<GresShare> {
    vec![GresShare { name: "gpu".into(), count: devices.len() as u64, devices: devices.into(), ..Default::default() }]
}

pub fn has_two_cpus(what: &str) -> bool {
    let enough = Topology::of_host().unwrap().report().cpus >= 2;
    if !enough {
        println!("skipped: {what} (needs two CPUs)");
    }
    enough
}

pub fn spawn(task: &BoundTask, leaf: Option<&LeafCgroup>, script: &str) -> Child {
    let (task, leaf) = (task.clone(), leaf.cloned());
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    // SAFETY: `enter` takes no lock but the allocator's, which the C library resets in a forked child.
    unsafe { command.pre_exec(move || task.enter(leaf.as_ref())) }.spawn().unwrap()
}

pub fn output(task: &BoundTask, leaf: Option<&LeafCgroup>, script: &str) -> String {
    String::from_utf8(spawn(task, leaf, script).wait_with_output().unwrap().stdout).unwrap().trim().into()
}

pub fn first_line(child: &mut Child) -> String {
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

pub fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(Duration::from_millis(2));
    }
}
