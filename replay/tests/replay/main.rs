mod easy;
mod policies;
mod reading;
mod reports;

use jiff::tz::TimeZone;
use muster_proto::pb;
use muster_replay::{Figures, Omissions, Policy, Trace, replay};

/// `lines` has the nodes and partitions, and whatever else differs.
fn policy(lines: &str) -> Policy {
    let shared = "SlurmctldHost=c1\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1\n";
    let file = pb::ConfigFile { path: "slurm.conf".into(), content: format!("{shared}{lines}\n").into() };
    let parsed = muster_slurm::conf::parse(&pb::ConfigFiles { files: vec![file] });
    Policy { name: "tried".into(), site: parsed.unwrap_or_else(|error| panic!("{error}")).site, accounts: None }
}

fn one_node(cpus: u32, more: &str) -> Policy {
    policy(&format!("NodeName=n1 CPUs={cpus} RealMemory=8000\nPartitionName=p Nodes=n1 Default=YES\n{more}"))
}

fn trace(text: &str) -> Trace {
    Trace::read(text.as_bytes(), &TimeZone::UTC).unwrap_or_else(|error| panic!("{error}"))
}

fn run(text: &str, policy: &Policy) -> Figures {
    replay(&trace(text), policy, |_| {}).unwrap()
}

/// From each job's submit time, run time, processors and limit. Job N is user N's.
fn swf(jobs: &[(u32, u32, u32, u32)]) -> String {
    let row = |(number, (submit, run, cpus, limit)): (u32, _)| {
        format!("{number} {submit} -1 {run} -1 -1 -1 {cpus} {limit} -1 1 {number} -1 -1 -1 -1 -1 -1\n")
    };
    (1..).zip(jobs.iter().copied()).map(row).collect()
}

fn wait_of(figures: &Figures, user: &str) -> u64 {
    figures.by_user.iter().find(|group| group.name == user).unwrap().summary.longest_wait_seconds
}

fn causes(omissions: &Omissions) -> Vec<(&str, u64, u64)> {
    omissions.iter().map(|each| (each.cause, each.count, each.first_line)).collect()
}
