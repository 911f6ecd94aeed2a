//! The replicas, and the configuration and accounts of a large site.

use std::fmt::Write;

use muster_bench::process::Process;
use muster_harness::cluster::Cluster;
use muster_proto::net::{Authority, ReplicaAddress};

pub const REPLICAS: [&str; 3] = ["controller-1", "controller-2", "controller-3"];
pub const USERS: u32 = 1000;
pub const LICENSES: [&str; 2] = ["solver", "render"];
/// Idle, in a partition of their own.
pub const SPARE_NODES: u32 = 10;
const ACCOUNTS: u32 = 50;

/// Its one node has a real agent, which stays idle.
const SEED: &str = "\
NodeName=n1 CPUs=4 RealMemory=8000
PartitionName=real Nodes=n1
AccountingStorageEnforce=associations,limits,qos
PriorityType=priority/multifactor
PriorityWeightFairshare=100000
PriorityWeightAge=10000
PriorityWeightJobSize=1000
PriorityUserDamping=1,0.55,0.5
GresTypes=gpu
MinJobAge=10
";

const POLICY: &str = r#"
function slurm_job_submit(job, partitions, uid)
  if job.time_limit == slurm.NO_VAL then job.time_limit = 60 end
  if job.time_limit > partitions[job.partition].max_time then
    slurm.user_msg("the time limit is too long for %s", job.partition)
    return ESLURM_INVALID_TIME_LIMIT
  end
  if job.tres_per_node and job.tres_per_node:find("gpu") then job.partition = "gpu" end
  job.comment = string.format("checked for %d", uid)
  return slurm.SUCCESS
end

function slurm_job_modify(job, old, partitions, uid) return slurm.SUCCESS end
"#;

pub struct Site {
    pub cluster: Cluster,
    pub authority: Authority,
    pub replicas: Vec<ReplicaAddress>,
    /// Without the spare ones.
    pub size: u32,
}

pub fn user_name(number: u32) -> String {
    format!("user{number}")
}

impl Site {
    pub fn up(size: u32) -> Self {
        let cluster = Cluster::with_files("--conf site/slurm.conf", &[("site/slurm.conf", SEED)]);
        let authority = Authority::load(&cluster.dir().join("c/identity/ca")).unwrap();
        let listed = cluster.read("c/run/controllers");
        let pairs = listed.lines().filter_map(|line| line.split_once('='));
        let replicas = pairs.map(|(name, address)| ReplicaAddress { name: name.into(), address: address.into() });
        let site = Self { replicas: replicas.collect(), cluster, authority, size };
        site.configure("");
        site.add_accounts();
        site
    }

    fn gpu_nodes(&self) -> u32 {
        self.size / 10
    }

    pub fn cpu_nodes(&self) -> u32 {
        self.size - self.gpu_nodes()
    }

    pub fn nodes(&self) -> Vec<String> {
        let groups = [("c", self.cpu_nodes()), ("g", self.gpu_nodes()), ("s", SPARE_NODES)];
        groups.into_iter().flat_map(|(prefix, count)| (1..=count).map(move |at| format!("{prefix}{at}"))).collect()
    }

    /// From a file of its own, since `muster dev` would start an agent for each node.
    fn configure(&self, more: &str) {
        let (cpu, gpu, [solver, render], count) = (self.cpu_nodes(), self.gpu_nodes(), LICENSES, self.size / 10);
        let lines = format!(
            "NodeName=c[1-{cpu}] CPUs=44 RealMemory=256000 NodeAddr=127.0.0.1\n\
             NodeName=g[1-{gpu}] CPUs=44 RealMemory=256000 NodeAddr=127.0.0.1 Gres=gpu:8\n\
             NodeName=s[1-{SPARE_NODES}] CPUs=44 RealMemory=256000 NodeAddr=127.0.0.1\n\
             PartitionName=cpu Nodes=c[1-{cpu}] MaxTime=7-0 Default=YES\n\
             PartitionName=gpu Nodes=g[1-{gpu}] MaxTime=7-0\n\
             PartitionName=spare Nodes=s[1-{SPARE_NODES}] MaxTime=7-0\n\
             Licenses={solver}:{count},{render}:{count}\n"
        );
        self.cluster.write("c/etc/large.conf", &[&self.cluster.read("c/etc/slurm.conf"), &lines, more].concat());
        self.cluster.ok("muster config apply c/etc/large.conf");
    }

    pub fn add_policy(&self) {
        self.cluster.write("c/etc/job_submit.lua", POLICY);
        self.configure("JobSubmitPlugins=lua\n");
    }

    fn add_accounts(&self) {
        let mut script = String::new();
        for account in 0..ACCOUNTS {
            let users: Vec<_> = (account..USERS).step_by(ACCOUNTS as usize).map(user_name).collect();
            writeln!(script, "add account lab{account} Fairshare={}", 1 + account % 5).unwrap();
            writeln!(script, "add user {} Account=lab{account}", users.join(",")).unwrap();
        }
        self.cluster.write("accounts", &script);
        self.cluster.ok("sacctmgr -i <accounts");
    }

    pub fn process(&self, daemon: &str) -> Process {
        Process::daemon(&self.cluster, daemon)
    }
}
