//! The loss of the leader, in a steady stream of `sbatch` calls.

use std::time::{Duration, Instant};

use muster_harness::cluster::Cluster;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use muster_bench::disk;
use muster_bench::figures::{Figures, Target};
use muster_bench::watch::{Commands, until};

const SUBMITTERS: u32 = 2;
/// Between one submitter's calls.
const PAUSE: Duration = Duration::from_millis(20);
/// How many calls are acknowledged before a fault, and again after it.
const MARGIN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Shows the gaps that the stream has anyway.
    None,
    Signal(Signal),
    Transfer,
}

const HANDOVER: Option<Target> = Some(Target::worst(Duration::from_millis(100)));
const CRASH: Option<Target> = Some(Target { median: Some(Duration::from_secs(1)), worst: Duration::from_secs(2) });
const FAULTS: [(&str, Fault, Option<Target>); 5] = [
    ("None", Fault::None, None),
    ("`kill -9`", Fault::Signal(Signal::SIGKILL), CRASH),
    ("SIGSTOP", Fault::Signal(Signal::SIGSTOP), Some(Target::worst(Duration::from_secs(3)))),
    ("`transfer-leader`", Fault::Transfer, HANDOVER),
    ("SIGTERM", Fault::Signal(Signal::SIGTERM), HANDOVER),
];

struct Call {
    begun: Instant,
    acknowledged: Instant,
    job: u64,
}

struct Round {
    struck: Instant,
    calls: Vec<Call>,
}

impl Round {
    /// An answer that was already on its way does not count.
    fn time_to_resume(&self) -> Duration {
        let later = self.calls.iter().filter(|call| call.begun >= self.struck);
        later.map(|call| call.acknowledged - self.struck).min().unwrap()
    }

    fn longest_gap(&self) -> Duration {
        let mut times: Vec<_> = self.calls.iter().map(|call| call.acknowledged).collect();
        times.sort();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }
}

/// Prints a row for each fault.
pub fn measure(replicas: usize, rounds: usize) {
    let lasting = [("site/slurm.conf", "MinJobAge=86400")];
    for (name, fault, target) in FAULTS {
        let cluster = Cluster::with_files(&format!("--replicas {replicas} --conf site/slurm.conf"), &lasting);
        let rounds: Vec<_> = (0..rounds).map(|_| play(&cluster, fault)).collect();
        check_jobs(&cluster, rounds.iter().flat_map(|round| &round.calls).map(|call| call.job).collect());
        let resumed: Figures = rounds.iter().map(Round::time_to_resume).collect();
        let gap: Figures = rounds.iter().map(Round::longest_gap).collect();
        let target = target.map(|target| target.judge(&[&resumed, &gap])).unwrap_or_default();
        println!("| {replicas} | {name} | {resumed} | {gap} | {target} | {} |", disk::sync_times());
    }
}

/// Leaves the cluster whole and idle, as it found it.
fn play(cluster: &Cluster, fault: Fault) -> Round {
    let (commands, leader, first_term) = (Commands::of(cluster), cluster.leader(), term(cluster));
    let pid = Pid::from_raw(cluster.read(&format!("c/pid/{leader}")).trim().parse().unwrap());
    let round = in_stream(&commands, || match fault {
        Fault::None => {}
        Fault::Transfer => drop(commands.run("muster", &["cluster", "transfer-leader"])),
        Fault::Signal(signal) => {
            kill(pid, signal).unwrap();
            until("the leader to stop", || signal == Signal::SIGSTOP || has_exited(pid));
        }
    });
    match fault {
        Fault::Signal(Signal::SIGSTOP) => kill(pid, Signal::SIGCONT).unwrap(),
        Fault::Signal(_) => cluster.start(&leader),
        Fault::None | Fault::Transfer => {}
    }
    until("the jobs to finish", || commands.run("squeue", &["-h"]).is_empty());
    cluster.check_agreement();
    assert!(fault == Fault::None || term(cluster) > first_term, "{leader} never lost the lead");
    round
}

fn term(cluster: &Cluster) -> Option<u64> {
    cluster.status()["replicas"].as_array()?.iter().filter_map(|replica| replica["term"].as_u64()).max()
}

fn has_exited(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, |status| status.contains("State:\tZ"))
}

/// The stream lasts until `strike` has returned and some more calls are acknowledged.
fn in_stream(commands: &Commands, strike: impl FnOnce()) -> Round {
    let calls = Mutex::new(Vec::new());
    let struck = std::thread::scope(|scope| {
        // A submitter stops when its sender is dropped.
        let start = |number| {
            let ((sender, stop), calls) = (std::sync::mpsc::channel::<()>(), &calls);
            scope.spawn(move || {
                std::thread::sleep(PAUSE * number / SUBMITTERS);
                while stop.recv_timeout(PAUSE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    let begun = Instant::now();
                    let job = commands.sbatch("", "echo $SLURM_JOB_ID >>ran");
                    let call = Call { begun, acknowledged: Instant::now(), job };
                    calls.lock().push(call);
                }
            });
            sender
        };
        let _senders: Vec<_> = (0..SUBMITTERS).map(start).collect();
        until("the stream", || calls.lock().len() >= MARGIN);
        // Otherwise every fault would come just after an acknowledgement.
        std::thread::sleep(PAUSE.mul_f64(2.0 * rand::random::<f64>()));
        let struck = Instant::now();
        strike();
        let goal = calls.lock().len() + MARGIN;
        until("writes to resume", || calls.lock().len() >= goal);
        struck
    });
    Round { struck, calls: calls.into_inner() }
}

fn check_jobs(cluster: &Cluster, mut acknowledged: Vec<u64>) {
    acknowledged.sort();
    let ids = |line| cluster.ok(line).lines().map(|id| id.parse().unwrap()).collect::<Vec<u64>>();
    assert_eq!(ids("squeue -h -t all -o %i | sort -n"), acknowledged, "a job was lost or duplicated");
    assert_eq!(ids("sort -n ran"), acknowledged, "a job ran twice or never");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_in_flight_hides_no_outage() {
        let (zero, millis) = (Instant::now(), Duration::from_millis);
        let call = |(begun, end)| Call { begun: zero + millis(begun), acknowledged: zero + millis(end), job: 0 };
        let calls = [(0, 10), (95, 105), (125, 610), (99, 600)].map(call).into();
        let round = Round { struck: zero + millis(100), calls };
        assert_eq!((round.time_to_resume(), round.longest_gap()), (millis(510), millis(495)));
    }
}
