/* Each rank passes 32 MiB around a ring. Rank 0 prints how many milliseconds that took. */

#include <mpi.h>
#include <stdio.h>

enum { BLOCK_BYTES = 1 << 20, BLOCKS = 32 };

static char sent[BLOCK_BYTES];
static char received[BLOCK_BYTES];

int main(int argc, char **argv) {
    int rank;
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size;
    int previous = (rank + size - 1) % size;

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int block = 0; block < BLOCKS; block++) {
        MPI_Sendrecv(sent, BLOCK_BYTES, MPI_BYTE, next, 0, received, BLOCK_BYTES, MPI_BYTE, previous,
                     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%f\n", (MPI_Wtime() - start) * 1000);
    }
    MPI_Finalize();
    return 0;
}
