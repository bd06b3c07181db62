/* Stands for a rank of MPI in the exchange of keys: it puts some keys of 200 bytes, and gets its
 * neighbour's last. The first rank on each node prints how long that took, and how much CPU its agent
 * used meanwhile, both in microseconds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int server;
static FILE *answers;
static char answer[2048];

static void await_answer(void)
{
    if (!fgets(answer, sizeof answer, answers))
        exit(2);
}

static void ask(const char *request)
{
    dprintf(server, "%s\n", request);
    await_answer();
}

static long now_us(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) != 0)
        exit(3);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

int main(int argc, char **argv)
{
    int keys = argc > 1 ? atoi(argv[1]) : 1;
    int rank = atoi(getenv("PMI_RANK"));
    int neighbour = (rank + 1) % atoi(getenv("PMI_SIZE"));
    clockid_t agents_cpu;

    server = atoi(getenv("PMI_FD"));
    answers = fdopen(server, "r");
    if (clock_getcpuclockid(getppid(), &agents_cpu) != 0)
        return 3;
    ask("cmd=init pmi_version=1 pmi_subversion=1");
    ask("cmd=barrier_in");

    long start = now_us(CLOCK_MONOTONIC), agents_start = now_us(agents_cpu);
    for (int key = 1; key <= keys; key++) {
        dprintf(server, "cmd=put kvsname=k key=%d-%d value=%0200d\n", rank, key, rank);
        await_answer();
    }
    ask("cmd=barrier_in");
    dprintf(server, "cmd=get kvsname=k key=%d-%d\n", neighbour, keys);
    await_answer();
    if (!strstr(answer, "rc=0") || atoi(strstr(answer, "value=") + 6) != neighbour)
        return 1;
    ask("cmd=barrier_in");
    if (atoi(getenv("MPI_LOCALRANKID")) == 0)
        printf("%ld %ld\n", now_us(CLOCK_MONOTONIC) - start, now_us(agents_cpu) - agents_start);

    ask("cmd=barrier_in");
    ask("cmd=finalize");
    return 0;
}
