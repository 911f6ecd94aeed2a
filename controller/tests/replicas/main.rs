//! Replicas as their callers see them: in one process over in-memory pipes, and as a daemon.

mod agents;
mod allocations;
mod changes;
mod cluster;
mod daemon;
mod elastic_fixture;
mod fixtures;
mod history;
mod members;
mod privacy;
mod programs;
mod queries;
mod strangers;
