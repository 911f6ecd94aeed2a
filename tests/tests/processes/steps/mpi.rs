//! A compiled all-reduce across two nodes, by each of the four ways to start one.

use muster_tests::cluster::Cluster;

const PROGRAM: &str = r#"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && rank == 3) MPI_Abort(MPI_COMM_WORLD, atoi(argv[1]));
    int mine = rank + 1;
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d/%d %s %d\n", rank, size, getenv("SLURMD_NODENAME"), sum);
    return MPI_Finalize();
}
"#;

/// Both nodes are this host, so the ranks keep to loopback and shared memory, and do not spin.
const SETTINGS: &str = "export UCX_TLS=self,sm OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo \
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";

fn reduce(implementation: &str, mpi: &str, launcher: &str) {
    let cluster = Cluster::with_conf(&format!("MpiDefault={mpi}"));
    if cluster.run(&format!("command -v mpicc.{implementation}")).code != Some(0) {
        return println!("skipped: programs of {implementation} (needs mpicc.{implementation})");
    }
    cluster.write("reduce.c", PROGRAM);
    cluster.ok(&format!("mpicc.{implementation} -o reduce reduce.c"));
    let size = "-Q -N2 --ntasks-per-node=2";
    for (line, nodes) in [
        (format!("sbatch -W {size} -o out --wrap '{launcher} ./reduce'; cat out"), ["n1", "n1", "n2", "n2"]),
        (format!("srun {size} --mpi={mpi} ./reduce"), ["n1", "n1", "n2", "n2"]),
        (format!("srun {size} -m cyclic ./reduce"), ["n1", "n2", "n1", "n2"]),
        ("srun -Q -n1 -w n2 ./reduce : -n3 ./reduce".into(), ["n2", "n1", "n1", "n1"]),
    ] {
        let expected: Vec<_> = nodes.iter().zip(0..).map(|(node, rank)| format!("{rank}/4 {node} 10")).collect();
        assert_eq!(cluster.ok(&format!("{SETTINGS}; set -o pipefail; ({line}) | sort")), expected.join("\n"), "{line}");
    }
    let aborted = cluster.run(&format!("{SETTINGS}; srun {size} ./reduce 42"));
    // The other ranks may complain of it on their output, but none gets a sum.
    assert_eq!((aborted.code, aborted.stdout.contains("/4 n")), (Some(42), false), "{aborted:#?}");
}

#[test]
fn mpich_runs_by_mpiexec_and_by_pmi2() {
    reduce("mpich", "pmi2", "mpiexec.mpich -genvnone -localhost 127.0.0.1");
}

#[test]
fn open_mpi_runs_by_mpirun_and_by_pmix() {
    reduce("openmpi", "pmix", "mpirun.openmpi --bind-to none");
}
