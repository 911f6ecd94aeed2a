//! Tests of the built binaries, as real processes.

mod admin;
mod commands;
mod dev;
mod examples;
mod failover;
mod fencing;
mod history;
mod identity;
mod joining;
mod listings;
mod membership;
mod migration;
mod nodes;
mod overload;
mod power;
mod reconfigure;
mod recovery;
mod replay;
mod rights;
mod sacctmgr;
mod step_tools;
mod steps;
mod upgrade;
