//! Private network, mount and process namespaces, which hold everything that a test makes.
//!
//! They have no name, and last only as long as their first process, which waits on a pipe from the
//! test. So however the test ends, the kernel kills every daemon and job, and removes every link,
//! rule and mount.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use crate::shell::{Shell, is_root};

const UNSHARE: [&str; 6] = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
const WITH_SBIN: &str = "PATH=$PATH:/usr/sbin:/sbin";
/// Uses each of the kernel's features that the tests need.
const PROBE: &str = "ip link add name switch type bridge && ip link add name near type veth peer name far \
    && nft add table bridge probe && mount -t tmpfs probe .";

/// A [`Shell`] whose own lines run outside the namespaces, and share their directory.
pub struct Sandbox {
    first: Child,
    shell: Shell,
}

impl Sandbox {
    /// If this machine does not allow it, says that `what` was skipped, and why.
    pub fn open(what: &str) -> Option<Self> {
        if !is_root(what) {
            return None;
        }
        let mut shell = Shell::default();
        shell.preamble = format!("{WITH_SBIN}; export SLURM_CONF=$PWD/slurm.conf");
        let probe = shell.run(&format!("unshare {} bash -c '{PROBE}'", UNSHARE.join(" ")));
        if probe.code != Some(0) {
            let cause = probe.stderr.lines().next().unwrap_or_default();
            println!("skipped: {what} (needs namespaces, iproute2 and nftables: {cause})");
            return None;
        }
        let mut command = Command::new("unshare");
        command.args(UNSHARE).args(["bash", "-c", "echo ready; read"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut first = command.spawn().unwrap();
        let ready = BufReader::new(first.stdout.take().unwrap()).lines().next();
        assert!(ready.is_some(), "unshare failed");
        Some(Self { first, shell })
    }

    /// A line for the shell that runs `line` in the namespaces, or with the network of one `host`.
    pub fn entering(&self, host: Option<&str>, line: &str) -> String {
        let first = format!("/proc/{}", self.first.id());
        let network = host.map_or(format!("{first}/ns/net"), |host| format!("{first}/root$PWD/{host}/network"));
        let namespaces = format!("--net=\"{network}\" --mount={first}/ns/mnt --pid={first}/ns/pid_for_children");
        let quoted = line.replace('\'', r"'\''");
        format!("exec nsenter {namespaces} --wd=\"{first}/root$PWD\" bash -ec '{quoted}'")
    }

    /// The output of a line that must succeed in the namespaces.
    #[track_caller]
    pub fn inside(&self, line: &str) -> String {
        self.ok(&self.entering(None, line))
    }
}

impl Deref for Sandbox {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // This closes the pipe first, and returns once the last process has gone.
        self.first.wait().ok();
    }
}
