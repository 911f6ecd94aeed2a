//! Runs shell lines as a user would, in a temporary directory, with the built binaries on PATH.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::unistd::{User, geteuid};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tempfile::TempDir;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(25);

/// How a line ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    fn check_failure(&self, line: &str, cause: &str) {
        assert!(self.code != Some(0) && self.stderr.contains(cause), "`{line}` should fail with {cause:?}: {self:#?}");
    }
}

/// Tests share it, but for those that use up its cores on purpose.
static MACHINE: RwLock<()> = RwLock::new(());

type Turn = (Option<RwLockReadGuard<'static, ()>>, Option<RwLockWriteGuard<'static, ()>>);

pub struct Shell {
    dir: TempDir,
    _turn: Turn,
    /// Runs before each line.
    pub preamble: String,
}

/// Where the binaries are: `MUSTER_BIN_DIR`, or else the profile directory of the running test.
pub fn binaries() -> PathBuf {
    let beside_deps = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let dir = std::env::var_os("MUSTER_BIN_DIR").map_or_else(beside_deps, PathBuf::from);
    for name in ["muster", "muster-controller", "muster-agent"] {
        assert!(dir.join(name).exists(), "{name} is not built in {}; run `make test`", dir.display());
    }
    dir
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Whether a test that needs root can run. Says that `what` was skipped if not.
pub fn is_root(what: &str) -> bool {
    let is_root = geteuid().is_root();
    if !is_root {
        println!("skipped: {what} (needs root)");
    }
    is_root
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(POLL);
    }
}

impl Default for Shell {
    fn default() -> Self {
        Self::new((Some(MACHINE.read_recursive()), None))
    }
}

impl Shell {
    /// Waits until this process has no other shell, and keeps any other from being made.
    pub fn alone() -> Self {
        Self::new((None, Some(MACHINE.write())))
    }

    /// Every user may write in the directory.
    fn new(turn: Turn) -> Self {
        let dir = tempfile::Builder::new().prefix("muster-test-").tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o1777)).unwrap();
        Self { dir, _turn: turn, preamble: String::new() }
    }

    /// Where lines run.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(name)).unwrap_or_default()).into()
    }

    pub fn run(&self, line: &str) -> Ran {
        finish(&mut self.command(line))
    }

    /// As another user, such as `nobody` or `daemon`. Needs root.
    pub fn run_as(&self, user: &str, line: &str) -> Ran {
        let user = User::from_name(user).unwrap().unwrap_or_else(|| panic!("no user {user}"));
        finish(self.command(line).uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("USER", user.name))
    }

    /// The output of a line that must succeed, without the newline at its end.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "`{line}` failed:\n{}{}", ran.stdout, ran.stderr);
        ran.stdout.trim_end_matches('\n').into()
    }

    /// Checks that a line fails, and names the cause.
    #[track_caller]
    pub fn fails(&self, line: &str, cause: &str) {
        self.run(line).check_failure(line, cause);
    }

    /// Like [`Self::fails`], as another user.
    #[track_caller]
    pub fn fails_as(&self, user: &str, line: &str, cause: &str) {
        self.run_as(user, line).check_failure(line, cause);
    }

    /// Waits until a file has this many lines.
    #[track_caller]
    pub fn wait_for_lines(&self, name: &str, count: usize) {
        wait_for(&format!("{count} lines in {name}"), || self.read(name).lines().count() == count);
    }

    /// Repeats a line until it succeeds and prints `expected`.
    #[track_caller]
    pub fn wait_for_output(&self, line: &str, expected: &str) {
        let mut shown = String::new();
        wait_for(&format!("`{line}` to print {expected:?}"), || {
            let ran = self.run(line);
            let seen = format!("`{line}`: {ran:?}");
            if seen != shown {
                println!("{seen}");
                shown = seen;
            }
            ran.code == Some(0) && ran.stdout.trim_end_matches('\n') == expected
        });
    }

    /// The environment is bare, so that no setting of the developer's reaches the commands.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=15", &PATIENCE.as_secs().to_string(), "bash", "-c"]);
        command.arg(format!("{}\n{line}", self.preamble)).current_dir(self.dir()).env_clear();
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", binaries().display());
        command.env("PATH", path).env("HOME", self.dir()).env("TZ", "UTC");
        command
    }
}

fn finish(command: &mut Command) -> Ran {
    let output = command.output().expect("timeout and bash are installed");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
