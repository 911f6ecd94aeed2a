//! The crate's tests. They live inside it because openraft's storage suite needs its private types.

mod cluster;
mod durability;
mod faults;
mod harness;
mod ledger;
mod simulation;
mod snapshots;
mod storage;
