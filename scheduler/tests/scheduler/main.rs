//! The scheduler from outside: scenario files, seeded comparisons with a brute-force reference, and
//! what `apply` promises whatever the planner does.

mod accounting;
mod audit;
mod bounds;
mod components;
mod execution;
mod fair_tree;
mod history;
mod mixed;
mod power;
mod properties;
mod reference;
mod replicated;
mod reserving;
mod sacctmgr;
mod scenario;
mod tokens;
mod trespass;
mod wide;
mod world;
