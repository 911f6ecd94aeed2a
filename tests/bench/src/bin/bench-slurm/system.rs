//! A cluster of either kind, of the same nodes, whose commands run without a shell.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use muster_bench::process::Process;
use muster_harness::cluster::Cluster;
use muster_harness::shell::Shell;

const SITE: &str = "\
NodeName=n[1-4] CPUs=32 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MaxArraySize=10001
MaxJobCount=1000000
";
/// Slurm runs without, which is its faster way.
const ACCOUNTING: &str = "AccountingStorageEnforce=associations,limits,qos\n";
/// With these, a job's environment has the 2 KiB of a small login shell's.
const FILLER_VARIABLES: usize = 32;

enum Running {
    Muster(Cluster),
    /// With the script that ends it.
    Slurm(Shell, PathBuf),
}

pub struct System {
    running: Running,
    programs: PathBuf,
    variables: BTreeMap<String, String>,
    pub controllers: Vec<Process>,
}

impl System {
    pub fn muster() -> Self {
        let cluster =
            Cluster::with_files("--conf site/slurm.conf", &[("site/slurm.conf", &[SITE, ACCOUNTING].concat())]);
        cluster
            .ok("sacctmgr -i add account bench && sacctmgr -i add user $(id -un) Account=bench DefaultAccount=bench");
        let controllers = (1..=3).map(|number| Process::daemon(&cluster, &format!("controller-{number}"))).collect();
        let (programs, socket) = (cluster.dir().join("c/bin"), cluster.ok("echo \"$MUSTER_SOCKET\""));
        Self { running: Running::Muster(cluster), programs, variables: variables("MUSTER_SOCKET", socket), controllers }
    }

    pub fn slurm(script: &Path) -> Self {
        let script = script.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", script.display()));
        let shell = Shell::default();
        shell.write("site/slurm.conf", SITE);
        let programs = shell.ok("dirname $(PATH=/usr/bin:/usr/local/bin command -v sbatch)").into();
        let variables = variables("SLURM_CONF", shell.dir().join("c/etc/slurm.conf").display().to_string());
        let up = Command::new(&script).args(["up", "c", "--conf", "site/slurm.conf"]).current_dir(shell.dir()).status();
        assert!(up.unwrap().success(), "Slurm did not start");
        let controllers = vec![Process(shell.read("c/pid/slurmctld").trim().parse().unwrap())];
        Self { running: Running::Slurm(shell, script), programs, variables, controllers }
    }

    pub fn shell(&self) -> &Shell {
        match &self.running {
            Running::Muster(cluster) => cluster,
            Running::Slurm(shell, _) => shell,
        }
    }

    /// `line` is a command and its arguments, with blanks between.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command.args(words).current_dir(self.shell().dir()).env_clear().envs(&self.variables);
        command
    }

    /// The output of a command that must succeed.
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn variables(name: &str, value: String) -> BTreeMap<String, String> {
    let filler = (0..FILLER_VARIABLES).map(|number| (format!("VARIABLE_{number}"), "x".repeat(50)));
    let own = [("PATH", "/usr/bin:/bin".into()), ("TZ", "UTC".into()), (name, value)];
    filler.chain(own.map(|(name, value)| (name.to_owned(), value))).collect()
}

impl Drop for System {
    fn drop(&mut self) {
        if let Running::Slurm(shell, script) = &self.running {
            self.command(&format!("scancel --user={}", nix::unistd::getuid())).status().ok();
            Command::new(script).args(["down", "c"]).current_dir(shell.dir()).status().ok();
        }
    }
}
