//! Loads three real replicas with a large site's agents and users. Only the running of jobs is simulated.
//! `docs/performance.md` gives the method.

mod faults;
mod floor;
mod load;
mod report;
mod site;
mod users;

use std::time::Duration;

use clap::Parser;
use muster_bench::{disk, watch};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::floor::Floor;
use self::report::Report;
use self::site::Site;
use self::users::Users;

/// It shares the CPUs with what it measures.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Benchmarks the binaries in MUSTER_BIN_DIR, on a cluster in TMPDIR. Fails if a job is lost or runs twice.
#[derive(Parser)]
struct Options {
    /// How many nodes there are. Each has 10 running jobs, and 100 that wait
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..=19_000))]
    nodes: u32,
    /// How long each steady load lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

pub struct Bench {
    site: Site,
    floor: Floor,
    users: Users,
    duration: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Options { nodes, seconds } = Options::parse();
    watch::catch_interrupts();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(most > u64::from(nodes) + 100, "each node takes a file descriptor, and the limit is {most}");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let cpus = std::thread::available_parallelism().unwrap();
    println!("{nodes} nodes on {cpus} CPUs; fdatasync takes {} (median / worst)\n", disk::sync_times());

    let site = Site::up(nodes);
    let (floor, users) = (Floor::start(&site).await, Users::new(&site));
    let bench = Bench { site, floor, users, duration: Duration::from_secs(seconds) };
    let mut report = Report::begin(&bench).await;
    report.phase(load::fill(&bench)).await;
    report.phase(load::refill(&bench)).await;
    report.print_last_pass();
    report.phase(load::churn(&bench)).await;
    report.phase(load::poll(&bench, Some(10))).await;
    report.phase(load::poll(&bench, None)).await;
    report.phase(load::police(&bench)).await;
    report.sum_up().await;
    faults::kill_and_restart(&bench).await;
    bench.check_jobs().await;
}

impl Bench {
    /// The replicas' count of the jobs must be the users' and the nodes'.
    async fn check_jobs(&self) {
        load::settle(self).await;
        let (statistics, counts) = (self.users.statistics().await, self.floor.counts());
        assert_eq!(statistics.jobs_running, counts.started - counts.finished, "jobs that run");
        assert_eq!(statistics.jobs_pending, self.users.acknowledged() - counts.started, "jobs that wait");
        self.site.cluster.check_agreement();
    }
}
