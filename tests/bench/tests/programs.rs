//! No test runs a benchmark, so this one at least loads each.

use std::process::Command;

#[test]
fn every_benchmark_finds_its_libraries() {
    for program in [
        env!("CARGO_BIN_EXE_bench-failover"),
        env!("CARGO_BIN_EXE_bench-history"),
        env!("CARGO_BIN_EXE_bench-scale"),
        env!("CARGO_BIN_EXE_bench-slurm"),
    ] {
        let output = Command::new(program).arg("--help").env_remove("LD_LIBRARY_PATH").output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
