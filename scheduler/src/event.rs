//! What `apply` tells the planner, the agents' streams and the log.

use std::sync::Arc;

use muster_proto::JobId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Job(JobId, JobEvent),
    /// The node's record, bookings or assignment changed.
    Node(Arc<str>),
    /// Besides that: it went into or out of service, or the reason changed.
    NodeState(Arc<str>),
    /// A new configuration or a changed partition. Every job's shape and every node may differ.
    Site,
    /// A license's count was set.
    Licenses,
    /// The scheduling was paused or resumed, or a certificate was revoked.
    Cluster,
    /// An account, a user, an association or a QOS changed, or the usage that fair share goes by.
    Accounts,
    Reservations,
    /// Too much mail is owed already, so some about this job will not be sent.
    MailDropped(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEvent {
    /// Also for a record split off an array.
    Submitted,
    Started,
    Suspended,
    Resumed,
    /// Its run has ended, or been told to, and nodes have yet to finish with it.
    Ending,
    Finished,
    Requeued,
    /// Any other change.
    Changed,
    /// Moved from the queue to history.
    Purged,
}
