//! What Muster's daemons tell their log and their service manager.

use std::io::{self, IsTerminal};

use sd_notify::NotifyState;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// One object a line
    Json,
}

#[derive(clap::Args)]
pub struct Log {
    /// How the log is written to standard error. MUSTER_LOG=debug gives a fuller one
    #[arg(long, value_name = "FORMAT", env = "MUSTER_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

impl Log {
    pub fn start(&self) {
        let filter = EnvFilter::try_from_env("MUSTER_LOG").unwrap_or_else(|_| "info,openraft=off".into());
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
        match self.log_format {
            Format::Text => log.with_ansi(io::stderr().is_terminal()).init(),
            Format::Json => log.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
        }
    }
}

/// Does nothing outside systemd.
pub fn notify_ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that the daemon is ready");
    }
}
