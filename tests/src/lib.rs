//! Muster's simulation, real-process tests and benchmarks.
