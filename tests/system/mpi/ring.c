/* Each rank prints its host, the ranks that MPI finds on that host, the sum of all ranks, and the
 * rank from which it got a message in a ring. An argument makes rank 1 misbehave, or all go on until
 * the attempt is a second one. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    const char *attempt = getenv("ROLLCALL_ATTEMPT");
    char host[256];
    int rank, size, sum, previous, neighbours;
    MPI_Comm node;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 1 && strcmp(mode, "abort") == 0)
        MPI_Abort(MPI_COMM_WORLD, 42);
    if (rank == 1 && strcmp(mode, "leave") == 0)
        _exit(0);

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &previous, 1, MPI_INT,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    gethostname(host, sizeof host);
    printf("%d on %s with %d sum=%d previous=%d\n", rank, host, neighbours, sum, previous);
    fflush(stdout);

    while (strcmp(mode, "stay") == 0 && !(attempt && strcmp(attempt, "2") == 0))
        sleep(1);
    return MPI_Finalize();
}
