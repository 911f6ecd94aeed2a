//! A process is a tokio runtime of its own, beside its host's in turmoil.
//!
//! Turmoil can crash a host but not freeze it. This way a process can stop while its clock runs on and
//! its host still takes connections, as under SIGSTOP, or die and leave the host to close its sockets.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, advance, sleep_until};

use super::clock::{TICK, now};

pub struct Process {
    pub runtime: Runtime,
    /// The runtime's clock at some true time.
    origin: (Instant, Duration),
    span: tracing::Span,
}

impl Process {
    // The flag is set in .cargo/config.toml. Without it the workspace still builds, but seeds do not repeat.
    #[allow(unexpected_cfgs, unused_variables)]
    pub fn new(host: &str, seed: u64) -> Self {
        let mut builder = Builder::new_current_thread();
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_be_bytes()));
        let runtime = builder.enable_time().start_paused(true).build().expect("a runtime without I/O");
        let origin = (runtime.block_on(async { Instant::now() }), now());
        Self { runtime, origin, span: tracing::error_span!("on", host) }
    }

    /// Runs for one tick. If it has missed some, it first finds that the time has leapt.
    pub fn run(&self) {
        let start = self.origin.0 + (now() - self.origin.1);
        let _host = self.span.enter();
        self.runtime.block_on(async {
            if Instant::now() < start {
                advance(start - Instant::now()).await;
            }
            sleep_until(start + TICK).await;
        });
    }
}
