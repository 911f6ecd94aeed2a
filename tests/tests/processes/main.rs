//! Tests of the built binaries, as real processes.

mod admin;
mod commands;
mod dev;
mod examples;
mod failover;
mod fencing;
mod nodes;
mod reconfigure;
mod rights;
