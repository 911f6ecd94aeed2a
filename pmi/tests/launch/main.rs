//! Runs compiled clients across several servers on this host, each server in a process of its own.

mod frame;
mod node;
mod relay;

use std::process::Command;

use muster_pmi::Flavour::{self, Pmi2, Pmix};
use relay::launch;
use tempfile::TempDir;

const BLOCK: &[u32] = &[0, 0, 1, 1];
const CYCLIC: &[u32] = &[0, 1, 0, 1];

struct Program {
    path: String,
    _directory: TempDir,
}

/// Builds one of `programs/`, or says why the test is skipped. `compiler` and `flags` are shell words.
fn compile(source: &str, compiler: &str, flags: &str, header: &str, package: &str) -> Option<Program> {
    let shell = |script: String| Command::new("sh").args(["-c", &script]).output().unwrap();
    if !shell(format!("echo '#include <{header}>' | {compiler} -E -xc /dev/stdin {flags} >/dev/null")).status.success()
    {
        println!("skipped: {source} built with {compiler} (needs {package})");
        return None;
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("program").to_str().unwrap().to_owned();
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/launch/programs");
    let output = shell(format!("{compiler} '{sources}/{source}' -o '{path}' {flags}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(Program { path, _directory: directory })
}

fn with_mpich() -> Option<Program> {
    compile("mpi.c", "mpicc.mpich", "", "mpi.h", "libmpich-dev")
}

fn with_open_mpi() -> Option<Program> {
    compile("mpi.c", "mpicc.openmpi", "", "mpi.h", "libopenmpi-dev")
}

fn assert_all_reduces(flavour: Flavour, rank_nodes: &[u32], command: &[&str], last_line: &str) {
    let size = rank_nodes.len();
    let expected = rank_nodes.iter().enumerate().map(|(rank, node)| {
        let neighbours = rank_nodes.iter().filter(|other| *other == node).count();
        let (sum, program) = (size * (size - 1) / 2, usize::from(rank == size - 1));
        format!("rank {rank} of {size}, sum {sum}, {neighbours} on the node, program {program}\n{last_line}")
    });
    let outcome = launch(flavour, rank_nodes, command);
    assert_eq!((outcome.outputs, outcome.abort), (expected.collect(), None));
}

/// The two steps run at once, so that any name which they or their nodes share would clash.
fn assert_runs_in_both_layouts(flavour: Flavour, program: &Program) {
    std::thread::scope(|scope| {
        for rank_nodes in [BLOCK, CYCLIC] {
            scope.spawn(move || assert_all_reduces(flavour, rank_nodes, &[&program.path], ""));
        }
    });
}

#[test]
fn mpich_all_reduces_across_nodes() {
    let Some(program) = with_mpich() else { return };
    assert_runs_in_both_layouts(Pmi2, &program);
}

#[test]
fn open_mpi_all_reduces_across_nodes() {
    let Some(program) = with_open_mpi() else { return };
    assert_runs_in_both_layouts(Pmix, &program);
}

#[test]
fn open_mpi_all_reduces_by_direct_modex() {
    let Some(program) = with_open_mpi() else { return };
    let command = ["env", "OMPI_MCA_pmix_base_async_modex=1", "OMPI_MCA_pmix_base_collect_data=0", &program.path];
    assert_all_reduces(Pmix, &[0, 1, 2], &command, "");
}

#[test]
fn mpi_abort_gives_its_rank_and_code() {
    for (flavour, program) in [(Pmi2, with_mpich()), (Pmix, with_open_mpi())] {
        let Some(program) = program else { continue };
        assert_eq!(launch(flavour, &[0, 1], &[&program.path, "abort"]).abort, Some((1, 42)), "{flavour:?}");
    }
}

#[test]
fn a_spawn_fails_and_the_program_goes_on() {
    for (flavour, program) in [(Pmi2, with_mpich()), (Pmix, with_open_mpi())] {
        let Some(program) = program else { continue };
        assert_all_reduces(flavour, &[0, 0], &[&program.path, "spawn"], "spawn refused\n");
    }
}

#[test]
fn a_pmi2_client_exchanges_keys_and_attributes() {
    let Some(program) = compile("pmi2.c", "cc", "-lpmi2", "slurm/pmi2.h", "libpmi2-0-dev") else { return };
    assert_eq!(
        launch(Pmi2, &[0, 1, 1], &[&program.path]).outputs,
        [
            "rank 0 of 3, (vector,(0,1,1),(1,1,2)), next from 1, leader from 0\n",
            "rank 1 of 3, (vector,(0,1,1),(1,1,2)), next from 2, leader from 1\n",
            "rank 2 of 3, (vector,(0,1,1),(1,1,2)), next from 0, leader from 1\n",
        ]
    );
}

#[test]
fn a_pmix_client_reads_distant_data_whether_or_not_the_fence_collected_it() {
    let flags = "$(pkg-config --cflags --libs pmix)";
    let Some(program) = compile("pmix.c", "cc", flags, "pmix.h", "libpmix-dev") else { return };
    for mode in ["collect", "direct"] {
        let outputs = launch(Pmix, &[0, 1, 0, 2], &[&program.path, mode]).outputs;
        assert_eq!(outputs, ["101 from n2\n", "102 from n1\n", "103 from n3\n", "100 from n1\n"], "{mode}");
    }
}

#[test]
fn an_abort_is_heard_although_its_task_ends_at_once() {
    let script = "echo cmd=abort exitcode=$((PMI_SIZE + 4)) >&$PMI_FD";
    assert_eq!(launch(Pmi2, &[0], &["sh", "-c", script]).abort, Some((0, 5)));
}
