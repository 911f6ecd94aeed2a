//! The answer of a server that is overloaded, as it travels to the command.

use std::time::Duration;

use tonic::{Code, Status};

const PAUSE_KEY: &str = "muster-pause-ms";
const DOUBT_KEY: &str = "muster-in-doubt";

/// The request was not acted on, and is worth repeating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pushback {
    /// How long to wait first.
    pub pause: Duration,
    /// An earlier attempt at the same request may have been acted on.
    pub in_doubt: bool,
}

impl Pushback {
    pub fn from_status(status: &Status) -> Option<Self> {
        let metadata = (status.code() == Code::ResourceExhausted).then(|| status.metadata())?;
        let millis = metadata.get(PAUSE_KEY)?.to_str().ok()?.parse().ok()?;
        Some(Self { pause: Duration::from_millis(millis), in_doubt: metadata.contains_key(DOUBT_KEY) })
    }
}

impl From<Pushback> for Status {
    fn from(pushback: Pushback) -> Self {
        let mut status = Self::resource_exhausted("the controller is busy");
        status.metadata_mut().insert(PAUSE_KEY, (pushback.pause.as_millis() as u64).into());
        if pushback.in_doubt {
            status.metadata_mut().insert(DOUBT_KEY, 1.into());
        }
        status
    }
}
