//! The crate's tests. They live inside it because openraft's storage suite needs its private types.

mod backups;
mod cluster;
mod damage;
mod durability;
mod faults;
mod forgetting;
mod handover;
mod harness;
mod ledger;
mod membership;
mod simulation;
mod snapshots;
mod storage;
