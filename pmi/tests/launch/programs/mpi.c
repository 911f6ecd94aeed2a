/* Sums the ranks and prints what MPI knows of this one. An argument adds a further trial. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *trial = argc > 1 ? argv[1] : "";
    int rank, size, sum, neighbours, *program, known;
    MPI_Comm node;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!strcmp(trial, "abort") && rank == size - 1)
        MPI_Abort(MPI_COMM_WORLD, 42);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &known);
    printf("rank %d of %d, sum %d, %d on the node, program %d\n", rank, size, sum, neighbours, known ? *program : -1);

    if (!strcmp(trial, "spawn")) {
        MPI_Comm children;
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        int error = MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children,
                                   MPI_ERRCODES_IGNORE);
        puts(error == MPI_SUCCESS ? "spawned" : "spawn refused");
    }
    return MPI_Finalize();
}
