//! `srun`, `salloc` and what surrounds a job's processes. Starting a cluster is the slow part, so one
//! test takes a cluster through several chapters.

mod allocations;
mod components;
mod confinement;
mod gpus;
mod life;
mod mpi;
mod programs;
mod site_settings;
mod survival;
mod tasks;
mod terminal;

use std::process::Child;

use muster_tests::cluster::Cluster;
use muster_tests::shell::Shell;

/// Each chapter starts on an empty queue.
fn read_through(cluster: &Cluster, chapters: &[fn(&Cluster)]) {
    for chapter in chapters {
        chapter(cluster);
        cluster.ok("squeue -h -o %i | xargs -r scancel");
        cluster.wait_for_output("squeue -h", "");
    }
}

/// One replica and these files in `site/`, of which those that begin with `#!` can be run. `@` in a
/// file is the test's directory.
fn site(files: &[(&str, &str)]) -> Cluster {
    let shell = Shell::default();
    for (name, text) in files {
        shell.write(&format!("site/{name}"), &text.replace("@/", &format!("{}/", shell.dir().display())));
    }
    shell.ok("grep -rl '^#!' site | xargs -r chmod 755");
    Cluster::within(shell, "--replicas 1 --conf site/slurm.conf")
}

/// Checks a line's exit status, and its output and errors as sets of lines, in which `*` is any text.
#[track_caller]
fn expect(shell: &Shell, line: &str, code: i32, stdout: &[&str], stderr: &[&str]) {
    let ran = shell.run(line);
    let is_as_expected = ran.code == Some(code) && has_lines(&ran.stdout, stdout) && has_lines(&ran.stderr, stderr);
    assert!(is_as_expected, "`{line}` should give {code}, {stdout:#?} and {stderr:#?}: {ran:#?}");
}

fn has_lines(text: &str, patterns: &[&str]) -> bool {
    let mut lines: Vec<&str> = text.lines().collect();
    let mut take = |pattern| lines.iter().position(|line| fits(line, pattern)).map(|place| lines.remove(place));
    patterns.iter().all(|pattern| take(pattern).is_some()) && lines.is_empty()
}

fn fits(line: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return line == pattern };
    let Some(line) = line.strip_prefix(start) else { return false };
    (0..=line.len()).filter_map(|skipped| line.get(skipped..)).any(|end| fits(end, rest))
}

/// A command that runs beside the test, with its errors in the file `errors`.
struct Background(Child);

impl Background {
    fn start(shell: &Shell, line: &str) -> Self {
        Self(shell.command(&format!("echo $$ >background; exec {line} 2>errors")).spawn().unwrap())
    }

    fn signal(&self, shell: &Shell, signal: &str) {
        shell.ok(&format!("kill -s {signal} $(<background)"));
    }

    /// As a shell would report it.
    fn status(mut self) -> i32 {
        use std::os::unix::process::ExitStatusExt;
        let status = self.0.wait().unwrap();
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }
}

/// Waits until the process whose id is in this file has gone.
#[track_caller]
fn wait_for_death(shell: &Shell, file: &str) {
    shell.wait_for_output(
        &format!("pid=$(<{file}) && ! grep -qs '^State:.[^Z]' /proc/$pid/status && echo gone"),
        "gone",
    );
}

/// The id of the latest job.
fn latest(cluster: &Cluster) -> u64 {
    cluster.ok("squeue -h -t all -o %A | sort -n | tail -1").parse().unwrap()
}
