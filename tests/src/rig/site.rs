//! The installation, as an administrator would make it, and control of its daemons.

use std::ops::Deref;
use std::sync::OnceLock;

use serde_json::Value;

use super::network::address;
use super::record::{Event, JOB_SCRIPT, Record};
use super::sandbox::Sandbox;
use crate::shell::{Ran, wait_for};
use crate::sim::site::{CPUS, FIXED_LICENSE, LICENSES, MEMORY};

const REPLICAS: [&str; 5] = ["c1", "c2", "c3", "c4", "c5"];
pub const NODES: [&str; 2] = ["n1", "n2"];
/// The administrator works on the first, so faults spare it.
pub const LOGINS: [&str; 2] = ["login1", "login2"];
const LOG_LINES_SHOWN: usize = 30;

pub struct Plan {
    pub replicas: usize,
    /// What `slurm.conf` says. The judges believe in the default.
    pub cpus: u32,
    pub licenses: u64,
    /// Further lines of `slurm.conf`.
    pub conf: &'static str,
    /// Whether each replica's `HOST/disk` is a small file system of its own.
    pub small_disks: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self { replicas: 3, cpus: CPUS, licenses: LICENSES, conf: "SlurmdTimeout=30", small_disks: false }
    }
}

/// Each host has a directory of its name. A replica's state is in `HOST/disk/state`.
pub struct Rig {
    pub replicas: &'static [&'static str],
    pub record: Record,
    /// The id of the job whose comment is read and written.
    pub(super) board: OnceLock<u64>,
    sandbox: Sandbox,
}

impl Rig {
    /// Returns when the nodes are idle. If this machine does not allow it, says that `what` was skipped.
    pub fn up(what: &str, plan: Plan) -> Option<Self> {
        let sandbox = Sandbox::open(what)?;
        let record = Record::new(sandbox.dir());
        let rig = Self { replicas: &REPLICAS[..plan.replicas], record, board: OnceLock::new(), sandbox };
        rig.wire(&rig.hosts());
        rig.install(&plan);
        rig.hosts().iter().for_each(|host| rig.start(host));
        rig.wait_for_idle_nodes();
        Some(rig)
    }

    fn install(&self, Plan { cpus, licenses, conf, small_disks, .. }: &Plan) {
        let line = |(place, name)| format!("SlurmctldHost={name}({})\n", address(place));
        let replica_lines: String = self.replicas.iter().enumerate().map(line).collect();
        let (replicas, nodes, logins) = (self.replicas.join(" "), NODES.join(","), LOGINS.join(" "));
        self.write(
            "slurm.conf",
            &format!(
                "ClusterName=rig
{replica_lines}SlurmdParameters=config_overrides
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
ReturnToService=2
MinJobAge=3600
Licenses={FIXED_LICENSE}:{licenses}
NodeName={nodes} CPUs={cpus} RealMemory={MEMORY}
PartitionName=work Nodes=ALL Default=YES
PartitionName=desk Nodes=ALL
{conf}
"
            ),
        );
        self.write("job.sh", JOB_SCRIPT);
        self.ok(&format!(
            "muster check slurm.conf && muster cert init ca --cluster rig \
            && muster cert issue --ca ca --out identities controller {replicas} \
            && muster cert issue --ca ca --out identities node {nodes} \
            && muster cert issue --ca ca --out identities login {logins}"
        ));
        if *small_disks {
            self.inside(&format!("for host in {replicas}; do mount -t tmpfs -o size=32m disk $host/disk; done"));
        }
    }

    pub fn hosts(&self) -> Vec<&'static str> {
        [self.replicas, &NODES, &LOGINS].concat()
    }

    pub fn all_but(&self, these: &[&str]) -> Vec<&'static str> {
        self.hosts().into_iter().filter(|host| !these.contains(host)).collect()
    }

    /// Cuts these hosts off from the rest, both ways.
    pub fn isolate(&self, these: &[&str]) {
        self.cut(these, &self.all_but(these));
        self.cut(&self.all_but(these), these);
    }

    /// Starts the host's daemon, and does not wait for it to serve.
    pub fn start(&self, host: &str) {
        println!("starting {host}");
        let daemon = if self.replicas.contains(&host) {
            format!("muster-controller --identity identities/controller-{host} --state {host}/disk/state")
        } else {
            let role = if NODES.contains(&host) { "node" } else { "login" };
            let paths = format!("--spool \"$PWD/{host}/disk/spool\" --socket \"$PWD/{host}/socket\"");
            format!("muster-agent --identity identities/{role}-{host} {paths}")
        };
        self.ok(&self.entering(
            Some(host),
            &format!(
                "cat {host}/log >>{host}/earlier.log || true; rm -f {host}/pid {host}/exit
                setsid -f bash -c '{daemon} & echo $! >{host}/pid; wait $!; echo $? >{host}/exit' &>{host}/log
                until [ -s {host}/pid ]; do sleep 0.01; done"
            ),
        ));
    }

    /// Sends a signal, such as `STOP`, to the host's daemon.
    pub fn signal(&self, host: &str, signal: &str) {
        println!("sending SIG{signal} to {host}");
        self.inside(&format!("kill -s {signal} $(<{host}/pid)"));
    }

    pub fn kill(&self, hosts: &[&str]) {
        hosts.iter().for_each(|host| self.signal(host, "KILL"));
        hosts.iter().for_each(|host| assert_eq!(self.wait_for_exit(host), 137));
    }

    fn exit_status(&self, host: &str) -> Option<u8> {
        self.read(&format!("{host}/exit")).trim().parse().ok()
    }

    fn wait_for_exit(&self, host: &str) -> u8 {
        wait_for(&format!("{host} to stop"), || self.exit_status(host).is_some());
        self.exit_status(host).unwrap()
    }

    /// Waits until the host's daemon gives up, and returns its last message.
    pub fn last_words(&self, host: &str) -> String {
        assert_eq!(self.wait_for_exit(host), 1);
        let log = self.read(&format!("{host}/log"));
        let words = log.rsplit_once("muster-controller: ").map_or(&*log, |(_, words)| words);
        println!("{host} says: {words}");
        words.to_owned()
    }

    /// Runs a line on a login host.
    pub fn on(&self, login: &str, line: &str) -> Ran {
        self.run(&self.entering(Some(login), &format!("export MUSTER_SOCKET=$PWD/{login}/socket; {line}")))
    }

    /// The output of an administrator's line, if it succeeds.
    pub fn ask(&self, line: &str) -> Option<String> {
        let ran = self.on(LOGINS[0], line);
        (ran.code == Some(0)).then(|| ran.stdout.trim_end().to_owned())
    }

    #[track_caller]
    pub fn wait_for_answer(&self, line: &str, expected: &str) {
        let expected = Some(expected);
        wait_for(&format!("`{line}` to print {expected:?}"), || self.ask(line).as_deref() == expected);
    }

    pub fn wait_for_idle_nodes(&self) {
        self.wait_for_answer("muster sinfo -h -p work -o '%D %T'", &format!("{} idle", NODES.len()));
    }

    /// What `muster status --json` prints, or null. It goes on the record.
    pub(super) fn status(&self, login: &str) -> Value {
        let status: Value =
            serde_json::from_str(&self.on(login, "timeout 2 muster status --json").stdout).unwrap_or_default();
        for replica in status["replicas"].as_array().into_iter().flatten().filter(|it| it["role"] != "unreachable") {
            let text = |key: &str| replica[key].as_str().unwrap().to_owned();
            let leads = replica["term"].as_u64().filter(|_| replica["role"] == "leader");
            let applied = replica["applied"].as_u64().unwrap();
            self.record.push(Event::Replica { name: text("name"), leads, applied, digest: text("digest") });
        }
        status
    }

    /// Waits until there is one.
    pub fn leader(&self) -> &'static str {
        self.leader_other_than("")
    }

    pub fn leader_other_than(&self, old: &str) -> &'static str {
        let mut leader = None;
        wait_for(&format!("a leader other than {old:?}"), || {
            let status = self.status(LOGINS[0]);
            leader = self.replicas.iter().find(|name| **name != old && status["leader"] == **name);
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Waits until every replica votes, and is at most `lag` entries behind.
    pub fn wait_for_replicas(&self, lag: u64) {
        wait_for("every replica to catch up", || {
            let status = self.status(LOGINS[0]);
            let is_well = |replica: &&Value| {
                (replica["role"] == "leader" || replica["role"] == "follower")
                    && replica["lag"].as_u64().is_some_and(|behind| behind <= lag)
            };
            status["replicas"].as_array().into_iter().flatten().filter(is_well).count() == self.replicas.len()
        });
    }

    /// Those whose daemons have ended, and were not started again.
    pub(super) fn dead_hosts(&self) -> Vec<&'static str> {
        self.hosts().into_iter().filter(|host| self.exit_status(host).is_some()).collect()
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.on(LOGINS[0], "timeout 2 muster status; timeout 2 muster squeue --stale").stdout);
            println!("{}", self.run(&format!("tail -n {LOG_LINES_SHOWN} */*log")).stdout);
        }
    }
}
