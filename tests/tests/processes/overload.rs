//! One user's flood against another's commands, and the size limits, with every daemon's memory capped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use muster_proto::limits::{CALL_BYTES, ENVIRONMENT_BYTES, SCRIPT_BYTES};
use muster_proto::net::admission::Pushback;
use muster_proto::net::{self, ReplicaAddress, Replicas, Role, Tcp};
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, wait_for};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tonic::transport::Endpoint;

use crate::identity::{authority, caller, change_by, held_job, replicas};

/// Neither is the user who runs the test.
const HEAVY: u32 = 61_001;
const LIGHT: u32 = 61_002;
/// Of 4 MiB each, so more than any daemon's cap together.
const LARGE_CALLERS: usize = 200;
const REPLICA_MIB: u64 = 640;
const AGENT_MIB: u64 = 256;
const COMMAND_KIB: u64 = 512 << 10;
const ROUNDS: usize = 5;
/// A machine that takes a flood in its stride gets more callers, up to this many times as many.
const MOST_WAVES: usize = 8;

#[derive(Default)]
struct Tally {
    stop: AtomicBool,
    served: AtomicUsize,
    pushed_back: AtomicUsize,
}

/// Callers that each repeat a call, and pause no longer than they are told to.
struct Flood {
    tally: Arc<Tally>,
    callers: Vec<JoinHandle<()>>,
}

impl Flood {
    fn start<F>(runtime: &Runtime, callers: usize, call: impl Fn() -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = tonic::Result<()>> + Send,
    {
        let tally = Arc::<Tally>::default();
        let caller = |_| {
            let (tally, call) = (tally.clone(), call.clone());
            runtime.spawn(async move {
                while !tally.stop.load(Relaxed) {
                    let Err(status) = call().await else {
                        tally.served.fetch_add(1, Relaxed);
                        continue;
                    };
                    let pushback = Pushback::from_status(&status).unwrap_or_else(|| panic!("{status:?}"));
                    tally.pushed_back.fetch_add(1, Relaxed);
                    tokio::time::sleep(pushback.pause).await;
                }
            })
        };
        let (started, mut crowd) = (Instant::now(), Vec::new());
        wait_for("an overload", || {
            let wanted = callers * (1 + started.elapsed().as_secs() as usize / 2).min(MOST_WAVES);
            crowd.extend((crowd.len()..wanted).map(caller));
            tally.pushed_back.load(Relaxed) > 0
        });
        Self { tally, callers: crowd }
    }

    /// Runs the other user's `round` a few times, then stops. The flood too must have been served.
    fn end_after(self, runtime: &Runtime, what: &str, round: impl Fn()) {
        let timed = |_| {
            let started = Instant::now();
            round();
            started.elapsed()
        };
        let slowest = (0..ROUNDS).map(timed).max().unwrap();
        self.tally.stop.store(true, Relaxed);
        let callers = self.callers.len();
        self.callers.into_iter().for_each(|caller| runtime.block_on(caller).unwrap());
        let (served, pushed_back) = (self.tally.served.load(Relaxed), self.tally.pushed_back.load(Relaxed));
        assert!(served > 0);
        println!(
            "measured: {callers} callers, {what}: {served} served, {pushed_back} pushed back; \
             another user's slowest submission and listing took {slowest:.1?}"
        );
    }
}

fn login_host(cluster: &Cluster, runtime: &Runtime) -> Replicas {
    let _entered = runtime.enter();
    let identity = authority(cluster).issue(Role::Login, "front").unwrap();
    Replicas::new(Arc::new(Tcp), &identity, replicas(cluster).iter().map(ReplicaAddress::from), 1)
}

fn script_of(bytes: usize) -> pb::Submission {
    let mut script = held_job().script.to_vec();
    script.resize(bytes, b'#');
    pb::Submission { script: script.into(), ..held_job() }
}

async fn submit(host: &Replicas, uid: u32, job: pb::Submission) -> tonic::Result<()> {
    assert_eq!(host.change(change_by(uid, Change::Submit(job))).await?.refusal, None);
    Ok(())
}

async fn list(host: &Replicas, uid: u32) -> tonic::Result<()> {
    let query = Query::Jobs(pb::JobFilter { uids: vec![uid], ..Default::default() });
    let pieces = host.query(pb::QueryRequest { caller: caller(uid), stale: false, query: Some(query) }).await?;
    assert!(pieces.try_fold(0, async |jobs, piece| Ok(jobs + piece.jobs.len())).await? > 0);
    Ok(())
}

/// The agent takes the uid from the kernel.
async fn through_socket(socket: &str, job: pb::Submission) -> tonic::Result<pb::Outcome> {
    let channel = Endpoint::from_shared(socket.to_owned()).unwrap().connect_lazy();
    Ok(net::client(channel).change(change_by(0, Change::Submit(job))).await?.into_inner())
}

fn socket(cluster: &Cluster) -> String {
    cluster.ok("echo unix://$MUSTER_SOCKET")
}

fn check_memory(cluster: &Cluster) {
    let replicas = replicas(cluster).into_iter().map(|replica| (replica.name, REPLICA_MIB));
    for (daemon, cap) in replicas.chain([("agent-login".into(), AGENT_MIB)]) {
        let peak = cluster.ok(&format!("grep VmHWM /proc/$(<c/pid/{daemon})/status | tr -dc 0-9"));
        let peak = peak.parse::<u64>().unwrap() >> 10;
        println!("measured: {daemon} peaked at {peak} MiB");
        assert!(peak <= cap, "{daemon} took {peak} MiB");
    }
}

#[test]
fn a_flood_starves_nobody_and_causes_no_election() {
    let (cluster, runtime) = (Cluster::within(Shell::alone(), "--nodes 1"), Runtime::new().unwrap());
    let host = login_host(&cluster, &runtime);
    let terms = || {
        cluster.check_agreement();
        cluster.status()["replicas"].as_array().unwrap().iter().map(|replica| replica["term"].clone()).collect()
    };
    let before: Vec<_> = terms();
    let commands = || {
        let ran = cluster.run("sbatch -Q --hold --wrap true && squeue --me -h");
        assert!(ran.code == Some(0) && !ran.stdout.is_empty(), "{ran:#?}");
        assert_eq!(ran.stderr, "", "the light user was pushed back");
    };
    let submissions = |callers, job: pb::Submission| {
        let host = host.clone();
        Flood::start(&runtime, callers, move || {
            let (host, job) = (host.clone(), job.clone());
            async move { submit(&host, HEAVY, job).await }
        })
    };

    submissions(2000, held_job()).end_after(&runtime, "small submissions", commands);
    let lister = host.clone();
    let listings = Flood::start(&runtime, 500, move || {
        let host = lister.clone();
        async move { list(&host, HEAVY).await }
    });
    listings.end_after(&runtime, "listings", commands);
    let large = script_of(SCRIPT_BYTES);
    submissions(LARGE_CALLERS, large.clone()).end_after(&runtime, "4 MiB submissions", commands);

    // Through the agent, where the flooder's own sbatch is pushed back too, and gets through afterwards.
    let socket = socket(&cluster);
    cluster.write("large", std::str::from_utf8(&large.script).unwrap());
    let flood = Flood::start(&runtime, LARGE_CALLERS, move || {
        let (socket, job) = (socket.clone(), large.clone());
        async move { through_socket(&socket, job).await.map(|outcome| assert_eq!(outcome.refusal, None)) }
    });
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.ok("until [ -s told ]; do sbatch --hold large 2>told || exit; done"));
        cluster.wait_for_lines("told", 1);
        flood.end_after(&runtime, "4 MiB submissions on the socket", || {
            runtime.block_on(submit(&host, LIGHT, held_job())).unwrap();
            runtime.block_on(list(&host, LIGHT)).unwrap();
        });
    });
    assert_eq!(cluster.read("told"), "sbatch: the controller is busy; retrying\n");
    assert_eq!(terms(), before);
    check_memory(&cluster);
}

#[test]
fn input_past_a_size_limit_is_refused_with_the_limit_named() {
    let (cluster, runtime) = (Cluster::with_conf("MaxArraySize=4000001"), Runtime::new().unwrap());
    let nested = |depth| format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
    let site = |lines: &str| format!("SlurmctldHost=head\n{lines}\n");
    cluster.write("nodes.conf", &site("NodeName=n[1-99999]x[1-99999]"));
    cluster.write("0.conf", &site("Include 1.conf"));
    (1..40).for_each(|depth| cluster.write(&format!("{depth}.conf"), &format!("Include {}.conf\n", depth + 1)));
    let submit = "sbatch --hold --wrap true";
    let mut slowest = Duration::ZERO;
    for (line, limit) in [
        ("sbatch /dev/zero".to_owned(), "4 MiB"),
        ("(echo '#!/bin/sh'; yes) | sbatch".into(), "4 MiB"),
        (format!("{submit} --export-file /dev/zero"), "2 MiB"),
        (format!("{submit} --array 4000001"), "4000000"),
        (format!("{submit} --array 0-4000000000"), "4000000"),
        (format!("{submit} -w 'n[0-1000000]'"), "1000000"),
        (format!("{submit} -x 'n[1-99999]x[1-99999]'"), "1000000"),
        ("scontrol show node 'n[1-99999999999]'".into(), "1000000"),
        ("muster config apply nodes.conf".into(), "1000000"),
        (format!("{submit} -C '{}'", nested(33)), "32"),
        (format!("{submit} -C '{}'", nested(30_000)), "32"),
        ("muster config apply 0.conf".into(), "over 32 deep"),
    ] {
        let started = Instant::now();
        cluster.fails(&format!("ulimit -d {COMMAND_KIB}; {line}"), limit);
        slowest = slowest.max(started.elapsed());
    }
    println!("measured: the slowest refusal took {slowest:.1?}");

    // The daemons do not rely on the commands' checks.
    let socket = socket(&cluster);
    let environment =
        Some(pb::Environment { variables: vec![vec![b'x'; ENVIRONMENT_BYTES].into()], ..Default::default() });
    for (job, limit) in [
        (script_of(SCRIPT_BYTES + 1), "the script is over the limit of 4 MiB"),
        (pb::Submission { environment, ..held_job() }, "the environment is over the limit of 2 MiB"),
    ] {
        assert_eq!(runtime.block_on(through_socket(&socket, job)).unwrap().refusal.unwrap().details, [limit]);
    }
    let status = runtime.block_on(through_socket(&socket, script_of(CALL_BYTES))).unwrap_err();
    assert_eq!(status.message(), "the request is over the limit of 20 MiB");

    assert_eq!(cluster.ok("squeue -h"), "");
    let array = cluster.ok(&format!("ulimit -d {COMMAND_KIB}; {submit} --parsable --array 0-4000000"));
    assert_eq!(cluster.ok("squeue -h -o %i"), format!("{array}_[0-4000000]"));
    check_memory(&cluster);
}
