//! Real commands on both login hosts, with every call and answer on the record.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rand::RngExt;

use super::judge::{Verdict, judge};
use super::record::Event;
use super::site::{LOGINS, Rig};
use crate::shell::wait_for;
use crate::sim::ledger::{Access, Wish};
use crate::sim::site::{FIXED_LICENSE, LICENSES};

/// How long a client waits for a command while there are faults. Then its outcome is unknown.
const IMPATIENCE_SECONDS: u32 = 3;
const PATIENCE_SECONDS: u32 = 60;
const TIMED_OUT: i32 = 124;
/// Users submit while fewer jobs than this are unfinished: enough to compete for CPUs and licenses.
const BACKLOG: usize = 8;
/// More than can be in flight, so that some of them began after the fault.
const PROGRESS: usize = 8;

/// Numbers the clients, the jobs' names and the comments.
fn serial() -> usize {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Makes one call at a time.
pub struct Client<'a> {
    rig: &'a Rig,
    login: &'static str,
    number: usize,
    patience: u32,
    /// What it has submitted and not tried to cancel.
    jobs: Vec<(String, u64)>,
}

impl Client<'_> {
    fn call(&self, command: &str) -> Option<String> {
        let ran = self.rig.on(self.login, &format!("exec timeout {} muster {command}", self.patience));
        if ran.code == Some(0) {
            return Some(ran.stdout.trim_end().to_owned());
        }
        if ran.code != Some(TIMED_OUT) && !ran.stderr.contains("Unable to contact slurm controller") {
            self.rig.record.push(Event::Refused(format!("`{command}`: {ran:?}")));
        }
        None
    }

    fn submit(&mut self, name: String, wish: Wish) -> Option<()> {
        let mut options = format!("-J {name} -c {} --mem={}", wish.cpus, wish.memory);
        options.extend(wish.license.map(|(license, count)| format!(" -L {license}:{count}")));
        options.extend(wish.array.map(|(size, throttle)| format!(" -a 0-{}%{throttle}", size - 1)));
        options.extend(wish.held.then_some(" --hold -p desk --comment=0"));
        let tenths = wish.work.as_millis() / 100;
        self.rig.record.push(Event::Submitting(name.clone(), wish));
        let id = self.call(&format!("sbatch --parsable -o /dev/null {options} job.sh {tenths}"))?.parse().unwrap();
        self.rig.record.push(Event::Acknowledged(name.clone(), id));
        self.jobs.push((name, id));
        Some(())
    }

    pub fn submit_held(&mut self) -> Option<()> {
        self.submit(format!("held{}", serial()), Wish { held: true, ..Wish::default() })
    }

    /// Its first run keeps every license for longer than any test.
    pub fn submit_hog(&mut self, name: &str) -> Option<()> {
        let license = Some((FIXED_LICENSE, LICENSES));
        self.submit(name.into(), Wish { license, work: Duration::from_secs(600), ..Wish::default() })
    }

    fn cancel(&self, name: String, id: u64) -> Option<()> {
        self.rig.record.push(Event::Cancelling(name.clone()));
        self.call(&format!("scancel {id}"))?;
        self.rig.record.push(Event::Cancelled(name));
        Some(())
    }

    pub fn cancel_latest(&mut self) -> Option<()> {
        self.jobs.pop().and_then(|(name, id)| self.cancel(name, id))
    }

    pub fn write_comment(&self) -> Option<()> {
        let value = serial() as u64;
        self.rig.record.push(Event::Accessing(self.number, Access::Write(value)));
        self.call(&format!("scontrol update JobId={} Comment={value}", self.rig.board()))?;
        self.rig.record.push(Event::Accessed(self.number, Some(value)));
        Some(())
    }

    pub fn read_comment(&self) -> Option<()> {
        let board = self.rig.board();
        self.rig.record.push(Event::Accessing(self.number, Access::Read));
        let comment = self.call(&format!("squeue -h -j {board} -o %k"))?;
        self.rig.record.push(Event::Accessed(self.number, comment.parse().ok()));
        Some(())
    }

    fn list_held(&self) -> Option<()> {
        self.rig.record.push(Event::Listing(self.number));
        let mut names: Vec<_> = self.call("squeue -h -p desk -o %j")?.lines().map(String::from).collect();
        names.sort();
        self.rig.record.push(Event::Listed(self.number, names));
        Some(())
    }

    /// The name, id and state of each job that `options` select.
    fn jobs(&self, options: &str) -> Vec<(String, u64, String)> {
        let listing = self.call(&format!("squeue -h {options} -o '%j %F %T'")).expect("the cluster answers");
        let row = |line: &str| {
            let fields: Vec<_> = line.split(' ').collect();
            (fields[0].to_owned(), fields[1].parse().unwrap(), fields[2].to_owned())
        };
        listing.lines().map(row).collect()
    }

    /// Submits and cancels jobs that run.
    fn act_as_user(&mut self) -> Option<()> {
        if self.call("squeue -h -p work -o %i")?.lines().count() >= BACKLOG {
            return None;
        }
        let mut random = rand::rng();
        let work = Duration::from_millis(random.random_range(100..500));
        let mut wish = Wish { cpus: random.random_range(1..=3), work, ..Wish::default() };
        match random.random_range(0..7) {
            0 => return self.cancel_latest(),
            1 => wish.array = Some((3, 2)),
            2..5 => (wish.cpus, wish.license) = (1, Some((FIXED_LICENSE, random.random_range(1..=LICENSES)))),
            _ => {}
        }
        self.submit(format!("job{}", serial()), wish)
    }

    /// Races the other clerks over the comment and the held jobs.
    fn act_as_clerk(&mut self) -> Option<()> {
        match rand::random_range(0..10) {
            0..2 => self.write_comment(),
            2..5 => self.read_comment(),
            5..7 => self.submit_held(),
            7 => self.cancel_latest(),
            _ => self.list_held(),
        }
    }

    fn watch_replicas(&mut self) -> Option<()> {
        self.rig.status(self.login);
        None
    }
}

/// Stops the clients, also when a test panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Rig {
    /// A patient client, on the login host that faults spare.
    pub fn client(&self) -> Client<'_> {
        Client { rig: self, login: LOGINS[0], number: serial(), patience: PATIENCE_SECONDS, jobs: Vec::new() }
    }

    /// One that soon gives up on a command.
    pub fn impatient_client(&self, login: &'static str) -> Client<'_> {
        Client { login, patience: IMPATIENCE_SECONDS, ..self.client() }
    }

    fn board(&self) -> u64 {
        *self.board.get_or_init(|| {
            let mut client = self.client();
            client.submit_held().expect("the cluster answers");
            client.jobs[0].1
        })
    }

    /// Keeps a user, a clerk and a watcher busy on each login host for as long as `faults` takes.
    pub fn under_load(&self, faults: impl FnOnce()) {
        let stop = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(stop);
            for login in LOGINS {
                let habits: [(fn(&mut _) -> _, _); 3] =
                    [(Client::act_as_user, 200), (Client::act_as_clerk, 100), (Client::watch_replicas, 1000)];
                for (act, longest_pause) in habits {
                    let mut client = self.impatient_client(login);
                    scope.spawn(move || {
                        while !stop.load(Ordering::Relaxed) {
                            act(&mut client);
                            std::thread::sleep(Duration::from_millis(rand::random_range(0..longest_pause)));
                        }
                    });
                }
            }
            self.wait_for_progress();
            faults();
            self.wait_for_progress();
        });
    }

    /// Waits until the cluster has acknowledged several more changes.
    pub fn wait_for_progress(&self) {
        let goal = self.record.changes() + PROGRESS;
        wait_for("changes to be acknowledged", || self.record.changes() >= goal);
    }

    /// Reads the last writes, cancels the held jobs, and waits until everything has finished.
    pub fn settle(&self) {
        let client = self.client();
        client.read_comment().and_then(|()| client.list_held()).expect("the cluster answers");
        // A submission whose client gave up may still arrive.
        wait_for("every job to finish", || {
            for (name, id, _) in client.jobs("-p desk") {
                client.cancel(name, id);
            }
            let jobs = client.jobs("-t all");
            let is_over = jobs.iter().all(|(.., state)| !["PENDING", "RUNNING", "COMPLETING"].contains(&&**state));
            is_over.then(|| self.record.push(Event::Remaining(jobs))).is_some()
        });
    }

    /// Settles, and fails unless every check holds and every daemon, node and license is back.
    pub fn check(&self) {
        self.settle();
        self.wait_for_idle_nodes();
        self.wait_for_answer("muster scontrol show licenses | grep -o 'Used=[0-9]*'", "Used=0");
        self.wait_for_replicas(0);
        assert_eq!(self.dead_hosts(), [""; 0]);
        let Verdict { failures, counts } = judge(&self.record.events());
        assert!(failures.is_empty(), "{failures:#?}");
        for what in ["runs", "comment calls answered", "queue calls answered", "digests compared"] {
            assert!(counts.get(what) > Some(&0), "there were no {what}");
        }
    }
}
