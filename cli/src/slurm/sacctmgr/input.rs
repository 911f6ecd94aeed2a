//! Standard input, which has both the commands and the answers to whether to commit them.

use std::cell::LazyCell;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use muster_slurm::sacctmgr::Failure;

const DECISION_TIME: Duration = Duration::from_secs(30);

/// Nothing is read until a line is needed.
pub struct Input(LazyCell<Receiver<io::Result<String>>>);

fn prompt(text: &str) {
    print!("{text}");
    _ = io::stdout().flush();
}

impl Input {
    pub fn new() -> Self {
        Self(LazyCell::new(|| {
            let (lines, receiver) = mpsc::sync_channel(0);
            std::thread::spawn(move || io::stdin().lines().try_for_each(|line| lines.send(line)));
            receiver
        }))
    }

    pub fn command(&self) -> Option<io::Result<String>> {
        if io::stdin().is_terminal() {
            prompt("sacctmgr: ");
        }
        self.0.recv().ok()
    }

    /// Anything but a yes or a no is a failure, so that a script without `-i` does not seem to have worked.
    pub fn confirm(&self) -> Result<bool, Failure> {
        let seconds = DECISION_TIME.as_secs();
        prompt(&format!("Would you like to commit changes? (You have {seconds} seconds to decide)\n(N/y): "));
        let answer = self.0.recv_timeout(DECISION_TIME).ok().and_then(Result::ok);
        if answer.is_none() || !io::stdin().is_terminal() {
            println!();
        }
        match answer.map(|line| line.trim().to_ascii_lowercase()).as_deref() {
            Some("y" | "yes") => Ok(true),
            Some("" | "n" | "no") => Ok(false),
            _ => Err(Failure {
                output: " Changes Discarded\n".into(),
                error: "sacctmgr: error: the answer was neither y nor n; -i commits without asking".into(),
            }),
        }
    }
}
