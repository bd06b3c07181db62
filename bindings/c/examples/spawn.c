// An MPI program that sizes its own job. It asks Rollcall what is free, and starts workers there
// with MPI_Comm_spawn, each with a part of the work that fits its speed. If they would not be done
// sooner, it works alone.
//
//     mpicc spawn.c -o spawn $(pkg-config --cflags --libs rollcall)
//     ROLLCALL_HOSTS='n[01-16]' mpirun -np 1 ./spawn 20000000000
//
// It finds pi in that many steps. The keys that place the workers are Open MPI's.

#define _XOPEN_SOURCE 700
#include <mpi.h>
#include <rollcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// About what it takes to start workers over ssh. A worker is not worth starting for less work than
// that.
static const double START_SECONDS = 1.0;
static const long long TRIAL_STEPS = 2000000;

// The steps from `first` up to `end`, of `all`.
typedef struct {
    long long first, end, all;
} part_t;

static double integrate(part_t part) {
    double sum = 0;
    for (long long step = part.first; step < part.end; step++) {
        double x = ((double)step + 0.5) / (double)part.all;
        sum += 4 / (1 + x * x);
    }
    return sum / (double)part.all;
}

static void work_for(MPI_Comm parent) {
    part_t part;
    char host[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Recv(&part, 3, MPI_LONG_LONG, 0, 0, parent, MPI_STATUS_IGNORE);
    double sum = integrate(part);
    MPI_Get_processor_name(host, &length);
    printf("%s did %lld steps\n", host, part.end - part.first);
    MPI_Send(&sum, 1, MPI_DOUBLE, 0, 0, parent);
}

// Claims from 2 to `most` cores. If that fails, it prints why and returns NULL.
static rollcall_claim_t *claim_cores(int most) {
    rollcall_cluster_t *cluster = NULL;
    rollcall_request_t *request = NULL;
    rollcall_claim_t *claim = NULL;
    char ranks[32];
    snprintf(ranks, sizeof ranks, "2..%d", most);
    rollcall_status_t status = rollcall_open(NULL, 0, &cluster);
    if (status == ROLLCALL_OK) status = rollcall_request_new(&request);
    if (status == ROLLCALL_OK) status = rollcall_request_set(request, "np", ranks);
    if (status == ROLLCALL_OK) status = rollcall_claim(cluster, request, "pi", &claim);
    if (status != ROLLCALL_OK) fprintf(stderr, "%s\n", rollcall_error());
    rollcall_request_free(request);
    rollcall_close(cluster);
    return claim;
}

static MPI_Comm spawn(const char *program, const rollcall_placement_t *placement) {
    char hostfile[] = "/tmp/spawn-XXXXXX";
    char *path = realpath(program, NULL);
    FILE *file = fdopen(mkstemp(hostfile), "w");
    if (!path || !file || fputs(rollcall_placement_text(placement, "openmpi"), file) < 0 || fclose(file)) {
        perror("spawn");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Info info;
    MPI_Comm workers;
    MPI_Info_create(&info);
    MPI_Info_set(info, "add-hostfile", hostfile);
    MPI_Info_set(info, "hostfile", hostfile);
    // The claim is for a number of cores, and not for the first ones. This process only waits, and
    // needs no slot.
    MPI_Info_set(info, "bind_to", "none");
    MPI_Info_set(info, "map_by", "slot:OVERSUBSCRIBE");
    MPI_Comm_spawn(path, MPI_ARGV_NULL, (int)rollcall_placement_ranks(placement), info, 0, MPI_COMM_SELF, &workers,
                   MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    unlink(hostfile);
    free(path);
    return workers;
}

// Sends each worker its part, and adds up their results. The workers' ranks follow the order of the
// placement.
static double share_out(long long steps, const rollcall_placement_t *placement, MPI_Comm workers) {
    int rank = 0;
    int ranks = (int)rollcall_placement_ranks(placement);
    double share_given = 0;
    part_t part = {0, 0, steps};
    const rollcall_assignment_t *node;
    for (size_t index = 0; (node = rollcall_placement_assignment(placement, index)); index++) {
        for (uint32_t slot = 0; slot < node->slots; slot++, rank++) {
            share_given += node->share / node->slots;
            part.first = part.end;
            part.end = rank + 1 == ranks ? steps : (long long)(share_given * (double)steps);
            MPI_Send(&part, 3, MPI_LONG_LONG, rank, 0, workers);
        }
    }
    double total = 0;
    for (rank = 0; rank < ranks; rank++) {
        double sum;
        MPI_Recv(&sum, 1, MPI_DOUBLE, rank, 0, workers, MPI_STATUS_IGNORE);
        total += sum;
    }
    return total;
}

static void lead(const char *program, long long steps) {
    double start = MPI_Wtime();
    // `volatile` keeps the compiler from dropping the trial, whose result is not used.
    volatile double trial = integrate((part_t){0, TRIAL_STEPS, TRIAL_STEPS});
    (void)trial;
    double seconds_alone = (MPI_Wtime() - start) * (double)steps / (double)TRIAL_STEPS;
    double useful_workers = seconds_alone / START_SECONDS;
    if (useful_workers > 1e6) useful_workers = 1e6;
    rollcall_claim_t *claim = useful_workers > 2 ? claim_cores((int)useful_workers) : NULL;
    if (!claim) {
        printf("pi = %.6f, alone\n", integrate((part_t){0, steps, steps}));
        return;
    }
    const rollcall_placement_t *placement = rollcall_claim_placement(claim);
    MPI_Comm workers = spawn(program, placement);
    printf("pi = %.6f, with %u workers\n", share_out(steps, placement, workers), rollcall_placement_ranks(placement));
    MPI_Comm_disconnect(&workers);
    if (rollcall_release(claim)) fprintf(stderr, "%s\n", rollcall_error());
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    long long steps = argc == 2 ? atoll(argv[1]) : 0;
    if (parent != MPI_COMM_NULL) {
        work_for(parent);
        MPI_Comm_disconnect(&parent);
    } else if (steps > 0) {
        lead(argv[0], steps);
    } else {
        fprintf(stderr, "usage: %s STEPS\n", argv[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return MPI_Finalize();
}
