//! What is measured, alike on both systems.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use muster_bench::figures::Figures;
use muster_bench::watch::{check_interrupts, patiently, until};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::system::System;

pub const TASKS: usize = 2000;
const ROUNDS: usize = 20;
const ARRAY_ROUNDS: usize = 3;
const TIMED_SUBMISSIONS: usize = 500;
const SUBMITTERS: usize = 4;
const START_PATIENCE_MS: u16 = 60_000;

/// The times are medians.
pub struct Measures {
    pub start: Duration,
    pub array: Duration,
    pub submit: Duration,
    pub find: Duration,
    pub list: Duration,
    pub kibibytes_per_job: f64,
}

fn median(rounds: usize, round: impl FnMut(usize) -> Duration) -> Duration {
    (0..rounds).map(round).collect::<Figures>().median
}

fn timed(work: impl FnOnce()) -> Duration {
    check_interrupts();
    let began = Instant::now();
    work();
    began.elapsed()
}

fn drain(system: &System) {
    patiently("the queue to empty", || system.run("squeue -h").is_empty());
}

impl Measures {
    /// The queue gets a new cluster, whose memory has no room left over from earlier jobs.
    pub fn of(cluster: impl Fn() -> System, queued: usize) -> Self {
        let idle = cluster();
        let (start, array) = (start(&idle), array(&idle));
        drop(idle);

        let system = &cluster();
        let memory = || system.controllers.iter().map(|process| process.memory().0).collect::<Vec<_>>();
        system.shell().write("hog", "#!/bin/sh\nexec sleep 7200\n");
        system.run("sbatch -o /dev/null -N4 --exclusive -t 120 hog");
        patiently("the nodes to fill", || system.run("squeue -h -o %t") == "R\n");

        let before = memory();
        let submit = fill(system, queued);
        let growth = memory().into_iter().zip(before).map(|(after, before)| after.saturating_sub(before)).max();
        let listing = |line: &str, lines: usize| {
            median(ROUNDS, |_| {
                let mut output = String::new();
                let time = timed(|| output = system.run(line));
                assert_eq!(output.lines().count(), 1 + lines, "`{line}` is incomplete");
                time
            })
        };
        let (find, list) = (listing(&format!("squeue -n job-{}", queued / 2), 1), listing("squeue", 1 + queued));
        Self { start, array, submit, find, list, kibibytes_per_job: growth.unwrap() as f64 / queued as f64 }
    }
}

fn start(system: &System) -> Duration {
    let path = system.shell().dir().join("started");
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    // With a writer of its own, it never reads the end of a file.
    let mut started = File::options().read(true).write(true).open(path).unwrap();
    system.shell().write("first", "#!/bin/sh\necho >started\n");
    median(ROUNDS, |_| {
        drain(system);
        // So that no round keeps step with a timer of the scheduler's.
        sleep(Duration::from_millis(rand::random_range(0..1000)));
        let began = Instant::now();
        let mut sbatch = system.command("sbatch -o /dev/null first").stdout(Stdio::null()).spawn().unwrap();
        let ready = poll(&mut [PollFd::new(started.as_fd(), PollFlags::POLLIN)], START_PATIENCE_MS);
        let time = began.elapsed();
        assert!(sbatch.wait().unwrap().success() && ready == Ok(1), "the script did not start");
        started.read_exact(&mut [0]).unwrap();
        time
    })
}

/// Until the last task has run.
fn array(system: &System) -> Duration {
    let (shell, bytes) = (system.shell(), (1..=TASKS).map(|task| task.to_string().len() as u64 + 1).sum::<u64>());
    shell.write("task", "#!/bin/sh\necho $SLURM_ARRAY_TASK_ID >>ran\n");
    median(ARRAY_ROUNDS, |_| {
        shell.write("ran", "");
        let ran = File::open(shell.dir().join("ran")).unwrap();
        let time = timed(|| {
            system.run(&format!("sbatch -o /dev/null -a 1-{TASKS} task"));
            until("the tasks to run", || ran.metadata().unwrap().len() >= bytes);
        });
        drain(system);
        let ran = shell.read("ran");
        assert_eq!([ran.lines().count(), BTreeSet::from_iter(ran.lines()).len()], [TASKS; 2], "each task runs once");
        time
    })
}

/// Returns the time of a call, of the first few, which are made one by one.
fn fill(system: &System, jobs: usize) -> Duration {
    system.shell().write("job", "#!/bin/sh\nexit 0\n");
    let submit = |number: usize| timed(|| drop(system.run(&format!("sbatch -o /dev/null -t 10 -J job-{number} job"))));
    let alone = TIMED_SUBMISSIONS.min(jobs);
    let time = median(alone, submit);
    std::thread::scope(|scope| {
        for first in alone..alone + SUBMITTERS {
            scope.spawn(move || (first..jobs).step_by(SUBMITTERS).for_each(|number| _ = submit(number)));
        }
    });
    time
}
