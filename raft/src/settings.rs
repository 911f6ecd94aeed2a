//! Who the replicas are, and their timing and size limits.

use std::time::Duration;

use bytes::Bytes;
use openraft::SnapshotPolicy;

use crate::error::StartError;

/// The largest command that may be proposed.
pub const MAX_COMMAND_BYTES: usize = 64 << 20;

/// The membership is stored again with every entry.
const MAX_MEMBER_DATA_BYTES: usize = 4 << 10;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// A replica, as its peers know it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub name: String,
    /// Means something only to the [`Connector`](crate::Connector).
    pub address: String,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// A follower that hears no leader stands for election after a random time in this range.
    /// Raise both ends for slow disks.
    pub election_timeout_min: Duration,
    pub election_timeout_max: Duration,
    pub heartbeat_interval: Duration,
    /// A replica that has not heard from a leader, or as leader from a quorum, for this long is
    /// out of touch. Raised to twice `election_timeout_max` if it is less.
    pub contact_timeout: Duration,
    /// The log is purged each time this many entries have been applied.
    pub snapshot_every: u64,
    /// How many applied entries a purge keeps, so that a follower that is a little behind needs no
    /// snapshot.
    pub keep_entries: u64,
    /// However few its entries, the log is also purged each time it has grown by this much, which is
    /// about what that purge keeps.
    pub keep_bytes: u64,
    /// Commands stop joining a log entry, and entries or snapshot records a message, at this size.
    pub batch_bytes: usize,
    /// Proposals past this many queued bytes are refused, unless the queue is empty.
    pub queue_bytes: usize,
    /// What this replica tells the others of itself, such as its other addresses; at most 4 KiB. The
    /// leader keeps it in the membership, and updates it if the replica is restarted with other data.
    pub member_data: Bytes,
    /// The highest of the application's feature levels that this program supports.
    pub feature_level: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            election_timeout_min: Duration::from_millis(200),
            election_timeout_max: Duration::from_millis(400),
            heartbeat_interval: Duration::from_millis(50),
            contact_timeout: Duration::from_secs(1),
            snapshot_every: 10_000,
            keep_entries: 50_000,
            keep_bytes: 512 << 20,
            batch_bytes: 1 << 20,
            queue_bytes: 256 << 20,
            member_data: Bytes::new(),
            feature_level: 0,
        }
    }
}

impl Settings {
    /// Checks the settings, and derives openraft's from them.
    pub(crate) fn resolve(mut self) -> Result<(Self, openraft::Config), StartError> {
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        let invalid = |why: &str| Err(StartError::Settings(why.to_owned()));
        if millis(self.heartbeat_interval) == 0 {
            return invalid("the heartbeat interval is under 1 ms");
        }
        if self.election_timeout_max.max(self.contact_timeout) > LONGEST_TIMEOUT {
            return invalid("a timeout is over an hour");
        }
        if self.snapshot_every == 0 || self.batch_bytes == 0 || self.queue_bytes == 0 {
            return invalid("the snapshot interval, batch size and queue size must be above 0");
        }
        if self.member_data.len() > MAX_MEMBER_DATA_BYTES {
            return invalid("the member's data is over 4 KiB");
        }
        // An election takes up to this long, and must not count as being out of touch.
        self.contact_timeout = self.contact_timeout.max(2 * self.election_timeout_max);

        let config = openraft::Config {
            cluster_name: "muster".to_owned(),
            election_timeout_min: millis(self.election_timeout_min),
            election_timeout_max: millis(self.election_timeout_max),
            heartbeat_interval: millis(self.heartbeat_interval),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_every),
            max_in_snapshot_log_to_keep: self.keep_entries,
            // Keeps a replica that comes back from deposing a healthy leader.
            enable_pre_vote: Some(true),
            // A restarted leader would otherwise serve before applying all that it had acknowledged.
            enable_leader_restore: Some(false),
            ..Default::default()
        };
        match config.validate() {
            Ok(config) => Ok((self, config)),
            Err(error) => invalid(&error.to_string()),
        }
    }
}
