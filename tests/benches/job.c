/* Equal work for every rank, and the time until the last is done. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

/* A rank that spun while it waited would take CPU time from the others. */
static void meet(void) {
    MPI_Request request;
    int done = 0;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done) usleep(1000);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    meet();
    double start = MPI_Wtime();
    volatile double sum = 0;
    for (long step = 0; step < 200000000; step++) sum += 1.0;
    meet();
    if (rank == 0) printf("%f\n", MPI_Wtime() - start);
    return MPI_Finalize();
}
