//! A `muster dev` cluster for one test. It is a [`Shell`] whose lines run in the cluster's
//! environment, with the cluster's directory at `c/`.

use std::fs;
use std::ops::Deref;

use serde_json::Value;

use crate::shell::{Shell, repository, wait_for};

const LOG_LINES_SHOWN: usize = 40;

/// Goes down when dropped, and shows its logs if the test is failing.
pub struct Cluster {
    shell: Shell,
}

impl Cluster {
    /// `options` are those of `muster dev up`.
    pub fn up(options: &str) -> Self {
        Self::with_files(options, &[])
    }

    /// One replica, with these lines as the `--conf` file.
    pub fn with_conf(lines: &str) -> Self {
        Self::with_files("--replicas 1 --conf site/slurm.conf", &[("site/slurm.conf", lines)])
    }

    /// One replica, with the configuration of a folder in `deploy/examples`.
    pub fn of_example(name: &str) -> Self {
        Self::up(&format!("--replicas 1 --conf '{}/deploy/examples/{name}/slurm.conf'", repository().display()))
    }

    /// Writes files, given by name and text, for `options` to refer to.
    pub fn with_files(options: &str, files: &[(&str, &str)]) -> Self {
        let shell = Shell::default();
        files.iter().for_each(|(name, text)| shell.write(name, text));
        Self::within(shell, options)
    }

    /// In a directory that has been prepared.
    pub fn within(shell: Shell, options: &str) -> Self {
        let mut cluster = Self { shell };
        cluster.shell.preamble = cluster.ok(&format!("muster dev up c {options} && muster dev env c"));
        cluster
    }

    /// What `muster status --json` prints, or null if no replica answers.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("muster status --json").stdout).unwrap_or_default()
    }

    /// Waits until there is one.
    pub fn leader(&self) -> String {
        let mut leader = None;
        wait_for("a leader", || {
            leader = self.status()["leader"].as_str().map(String::from);
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Waits until every replica has applied the same entries, and checks that their digests agree.
    pub fn check_agreement(&self) {
        let mut replicas = Vec::new();
        wait_for("the replicas to catch up", || {
            replicas = self.status()["replicas"].as_array().cloned().unwrap_or_default();
            !replicas.is_empty() && replicas.iter().all(|replica| replica["lag"] == 0)
        });
        assert_ne!(replicas[0]["digest"], "");
        assert!(replicas.iter().all(|replica| replica["digest"] == replicas[0]["digest"]), "{replicas:#?}");
    }

    /// Sends a signal, such as `STOP`, to `controller-N`, `agent-NODE` or `agent-login`.
    pub fn signal(&self, daemon: &str, signal: &str) {
        self.ok(&format!("kill -s {signal} $(<c/pid/{daemon})"));
    }

    pub fn kill(&self, daemon: &str) {
        self.signal(daemon, "KILL");
    }

    /// Restarts a dead daemon.
    pub fn start(&self, daemon: &str) {
        self.ok(&format!("muster dev start c {daemon}"));
    }

    /// Submits a job with these arguments of `sbatch`, and returns its id.
    #[track_caller]
    pub fn submit(&self, arguments: &str) -> u64 {
        self.ok(&format!("sbatch --parsable {arguments}")).parse().unwrap()
    }

    /// Submits as another user, such as `nobody` or `daemon`. Needs root.
    #[track_caller]
    pub fn submit_as(&self, user: &str, arguments: &str) -> u64 {
        let ran = self.run_as(user, &format!("sbatch --parsable {arguments}"));
        ran.stdout.trim().parse().unwrap_or_else(|_| panic!("{user} could not submit `{arguments}`: {ran:#?}"))
    }

    /// Fields of a job, as `squeue -o` takes them.
    #[track_caller]
    pub fn fields(&self, job: u64, format: &str) -> String {
        self.ok(&format!("squeue -h -t all -j {job} -o '{format}'"))
    }

    /// Waits until a job is in a state, such as `RUNNING`.
    #[track_caller]
    pub fn wait_for_state(&self, job: u64, state: &str) {
        self.wait_for_output(&format!("squeue -h -t all -j {job} -o %T"), state);
    }

    fn show_logs(&self) {
        let entries = fs::read_dir(self.dir().join("c/log")).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
        names.sort();
        for name in names {
            let log = self.read(&format!("c/log/{}", name.display()));
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            println!("==== {}", name.display());
            log.lines().skip(skipped).for_each(|line| println!("{line}"));
        }
    }
}

impl Deref for Cluster {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_logs();
            self.run("muster dev down c");
        } else {
            self.ok("muster dev down c");
        }
    }
}
