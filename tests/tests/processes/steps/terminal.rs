//! Interactive shells, driven through a pseudo-terminal as a person would drive them.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::Arc;

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, wait_for};
use nix::pty::openpty;
use parking_lot::Mutex;

use super::{latest, site};

pub struct Terminal {
    keys: File,
    screen: Arc<Mutex<String>>,
    session: Child,
    /// The device's path.
    name: String,
}

impl Terminal {
    /// Runs a line as a login shell would: with the terminal as its controlling one.
    pub fn open(shell: &Shell, line: &str) -> Self {
        let pair = openpty(None, None).unwrap();
        let name = nix::unistd::ttyname(&pair.slave).unwrap().display().to_string();
        shell.write(
            "session",
            &format!("stty rows 30 cols 100; before=$(stty -g); {line}; echo status=$?; [ $before = $(stty -g) ]"),
        );
        let session = shell
            .command(&format!("PS1='prompt> ' setsid --wait --ctty bash session <>{name} >&0 2>&0"))
            .spawn()
            .unwrap();
        let (mut output, screen) = (File::from(pair.master.try_clone().unwrap()), Arc::<Mutex<String>>::default());
        let shown = screen.clone();
        std::thread::spawn(move || {
            let (_held_open, mut bytes) = (pair.slave, [0; 4096]);
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                *shown.lock() += &String::from_utf8_lossy(&bytes[..count]);
            }
        });
        Self { keys: pair.master.into(), screen, session, name }
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for this text, and passes over all up to it.
    #[track_caller]
    pub fn see(&self, text: &str) {
        wait_for(&format!("{text:?} on the terminal"), || {
            let mut screen = self.screen.lock();
            screen.find(text).map(|start| print!("{}", screen.drain(..start + text.len()).as_str())).is_some()
        });
    }

    /// Also checks that the terminal's settings have been put back.
    #[track_caller]
    pub fn close(mut self, status: u8) {
        self.see(&format!("status={status}"));
        assert!(self.session.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        println!("{}", self.screen.lock());
    }
}

const SITE: &str = "\
JobSubmitPlugins=lua
GresTypes=cpu_type
LaunchParameters=use_interactive_step
NodeName=old CPUs=4 RealMemory=8000 Gres=cpu_type:v1:no_consume:1
NodeName=new CPUs=4 RealMemory=8000 Gres=cpu_type:v2:no_consume:1
PartitionName=batch Nodes=ALL Default=YES
PartitionName=owners Nodes=old
PartitionName=guests Nodes=ALL
";

const POLICY: &str = "
function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.script == nil then job_desc.partition = 'owners,guests' end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
";

#[test]
fn a_shell_is_queued_by_the_policy_and_driven_through_a_terminal() {
    let cluster = site(&[("slurm.conf", SITE), ("job_submit.lua", POLICY)]);
    shell_on_a_node(&cluster);
    interactive_step(&cluster);
}

fn shell_on_a_node(cluster: &Cluster) {
    let blocker = cluster.submit("-w old --wrap 'sleep 600'");
    cluster.wait_for_state(blocker, "RUNNING");
    let mut terminal = Terminal::open(cluster, "srun --exclusive --gres=cpu_type:v1 --pty bash");
    terminal.see("queued and waiting for resources");
    assert_eq!(cluster.fields(latest(cluster), "%T %P"), "PENDING owners,guests");
    cluster.ok(&format!("scancel {blocker}"));
    terminal.see("has been allocated resources");

    terminal.press("echo on $SLURMD_NODENAME with $SLURM_CPUS_ON_NODE, $(stty size), $(test -O $(tty) && echo mine)\r");
    terminal.see("on old with 4, 30 100, mine");
    cluster.ok(&format!("stty -F {} rows 40 cols 132", terminal.name));
    terminal.press("until [ \"$(stty size)\" = '40 132' ]; do sleep 0.05; done; echo re$'s'ized\r");
    terminal.see("resized");
    // Ctrl-C and Ctrl-Z are for the shell's own job, and not for srun.
    for (key, status) in [("\x03", 130), ("\x1a", 148)] {
        terminal.press("sh -c 'echo sleep$0; exec sleep 600' ing\r");
        terminal.see("sleeping");
        terminal.press(key);
        terminal.see(if status == 130 { "^C" } else { "Stopped" });
        terminal.press("echo got $?\r");
        terminal.see(&format!("got {status}"));
    }
    terminal.press("kill -9 %1; wait; exit 3\rexit 3\r");
    terminal.close(3);
    cluster.wait_for_state(latest(cluster), "FAILED");
}

/// The shell is on the node, and takes nothing from the steps that it starts.
fn interactive_step(cluster: &Cluster) {
    let mut terminal = Terminal::open(cluster, "SHELL=/bin/sh salloc -w new -n2");
    terminal.see("Granted job allocation");
    terminal.press("echo on $SLURMD_NODENAME, $(srun printenv SLURM_STEP_ID </dev/null)\r");
    terminal.see("on new, 0 0");
    terminal.press("exit\r");
    terminal.see("Relinquishing job allocation");
    terminal.close(0);
}
