//! Tests of the built binaries, as real processes.

mod admin;
mod commands;
mod dev;
mod examples;
mod failover;
mod nodes;
mod reconfigure;
mod rights;
