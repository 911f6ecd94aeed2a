//! `muster dev`: a cluster of real processes on this host's loopback, all inside one directory.

mod adapt;
mod conf;
mod daemon;
mod down;
mod layout;
mod newcomer;
mod ports;
mod process;
mod run;
mod signals;
mod up;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use layout::Layout;

const MAX_NODES: u16 = 1000;
const POLL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a cluster, and return when its nodes are idle
    Up {
        /// A new or empty directory
        dir: PathBuf,
        #[command(flatten)]
        shape: Shape,
        /// Print the cluster's environment as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the exports, for `eval "$(muster dev env DIR)"`
    Env {
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End the jobs and the daemons, and keep the files
    Down { dir: PathBuf },
    /// Restart a dead daemon on its old state, without waiting for a quorum, or start a new replica
    Start {
        dir: PathBuf,
        /// controller-N, agent-NODE or agent-login. With the next N, it prints the command that adds the replica
        name: String,
    },
    /// Run a command or a shell with a temporary cluster
    Run {
        #[command(flatten)]
        shape: Shape,
        /// The command and its arguments [default: $SHELL]
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct Shape {
    /// How many controller replicas
    #[arg(long, default_value = "3", value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|count| count.parse::<u16>()))]
    replicas: u16,
    /// How many nodes, n1 to nN, of 4 CPUs and 8000 MB each [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    nodes: Option<u16>,
    /// slurm.conf lines that override the defaults; the companion files beside it are used too
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Up { dir, shape, json } => {
            let layout = Layout::new(&dir)?;
            up::up(&layout, &shape)?;
            if json {
                print_environment(&layout, json);
            } else {
                eprintln!("To use it: eval \"$(muster dev env {})\"", quote(layout.dir()));
            }
        }
        Action::Env { dir, json } => print_environment(&Layout::open(&dir)?, json),
        Action::Down { dir } => down::down(&Layout::open(&dir)?)?,
        Action::Start { dir, name } => daemon::restart(&Layout::open(&dir)?, &name)?,
        Action::Run { shape, command } => return run::run(&shape, &command),
    }
    Ok(ExitCode::SUCCESS)
}

fn print_environment(layout: &Layout, json: bool) {
    let variables = layout.environment().map(|(name, value)| (name, value.to_string_lossy().into_owned()));
    if json {
        println!("{:#}", serde_json::Value::from_iter(variables));
    } else {
        variables.iter().for_each(|(name, value)| println!("export {name}={}", quote(value)));
    }
}

/// As one word of a shell.
fn quote(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Whether the condition came true within the limit.
fn wait_until(limit: Duration, mut condition: impl FnMut() -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !condition()? {
        if started.elapsed() > limit {
            return Ok(false);
        }
        std::thread::sleep(POLL);
    }
    Ok(true)
}
