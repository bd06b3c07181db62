// Stands in for NVIDIA's libnvidia-ml.so.1. At each call it reads the file `cards` in DIRECTORY,
// which the compiler's command line defines. Its lines are:
//
//     card LOAD USED_MIB STATE        a card of 24 GiB; see below for the states
//     process CARD PID MIB KIND       C computes, G draws, and B does both
//     driver hang|crash|mismatch
//
// Card N has the UUID GPU-00000000-0000-0000-0000-00000000000N, and is on PCI bus N + 1. Each start
// adds the id of its process to the file `starts`. A process that the stand-in for OpenCL has noted in
// `contexts` is listed for as long as it lives.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    NOT_SUPPORTED = 3,
    INSUFFICIENT_SIZE = 7,
    GPU_IS_LOST = 15,
    VERSION_MISMATCH = 18,
};
enum { FIELD_RECOVERY_ACTION = 230, TYPE_UNSIGNED_INT = 1 };

// A handle is the card's number plus 1.
typedef uintptr_t Handle;

typedef struct {
    unsigned load;
    unsigned long long used_mib;
    char state[32];
} Card;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} Pci;

typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type, result;
    unsigned long long value;
} Field;

// Copies the line number `wanted` of those in a file that start with `word`.
static int find_line(const char *path, const char *word, unsigned wanted, char line[128]) {
    FILE *file = fopen(path, "r");
    int found = 0;
    while (file && !found && fgets(line, 128, file)) {
        found = strncmp(line, word, strlen(word)) == 0 && wanted-- == 0;
    }
    if (file) fclose(file);
    return found;
}

static int driver_is(const char *text) {
    char line[128];
    return find_line(DIRECTORY "/cards", "driver", 0, line) && strstr(line, text);
}

static Card card(Handle handle) {
    char line[128];
    Card card = {0};
    if (find_line(DIRECTORY "/cards", "card", handle - 1, line)) {
        sscanf(line, "card %u %llu %31s", &card.load, &card.used_mib, card.state);
    }
    return card;
}

static int card_is(Handle handle, const char *state) {
    return strcmp(card(handle).state, state) == 0;
}

int nvmlInit_v2(void) {
    FILE *starts = fopen(DIRECTORY "/starts", "a");
    fprintf(starts, "%d\n", getpid());
    fclose(starts);
    return driver_is("mismatch") ? VERSION_MISMATCH : SUCCESS;
}

int nvmlShutdown(void) {
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    char line[128];
    if (driver_is("crash")) raise(SIGABRT);
    while (driver_is("hang")) pause();
    for (*count = 0; find_line(DIRECTORY "/cards", "card", *count, line); ++*count) {}
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    *handle = index + 1;
    return card_is(*handle, "lost") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetUUID(Handle handle, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012x", (unsigned)handle - 1);
    return SUCCESS;
}

int nvmlDeviceGetName(Handle handle, char *name, unsigned size) {
    snprintf(name, size, "Stand-in GPU");
    return card_is(handle, "nameless") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, Pci *pci) {
    pci->bus = handle;
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, Memory *memory) {
    memory->total = 24ULL << 30;
    memory->used = card(handle).used_mib << 20;
    memory->free = memory->total - memory->used;
    return card_is(handle, "unified") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Handle handle, unsigned rates[2]) {
    rates[0] = card(handle).load;
    return card_is(handle, "falling") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetComputeMode(Handle handle, unsigned *mode) {
    *mode = card_is(handle, "prohibited") ? 2 : card_is(handle, "exclusive") ? 3 : 0;
    return SUCCESS;
}

int nvmlDeviceGetFieldValues(Handle handle, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        field->type = TYPE_UNSIGNED_INT;
        field->result = field->id == FIELD_RECOVERY_ACTION ? SUCCESS : NOT_SUPPORTED;
        field->value = card_is(handle, "reset");
    }
    return SUCCESS;
}

// Lists the processes in one file that are on the card and of one of `kinds`.
static void add_processes(const char *path, int must_live, Handle handle, const char *kinds,
                          unsigned room, unsigned *count, Process *processes) {
    char line[128];
    for (unsigned number = 0; find_line(path, "process", number, line); number++) {
        unsigned index, pid;
        unsigned long long mib;
        char kind;
        if (sscanf(line, "process %u %u %llu %c", &index, &pid, &mib, &kind) != 4) continue;
        if (index != handle - 1 || !strchr(kinds, kind)) continue;

        // A process that has ended has no program, even before it is reaped.
        char link[64], program[8];
        snprintf(link, sizeof link, "/proc/%u/exe", pid);
        if (must_live && readlink(link, program, sizeof program) < 0) continue;
        if (*count < room) processes[*count] = (Process){pid, mib << 20, -1, -1};
        ++*count;
    }
}

static int list_processes(Handle handle, const char *kinds, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = 0;
    add_processes(DIRECTORY "/cards", 0, handle, kinds, room, count, processes);
    add_processes(DIRECTORY "/contexts", 1, handle, kinds, room, count, processes);
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, Process *processes) {
    return list_processes(handle, "CB", count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle handle, unsigned *count, Process *processes) {
    return list_processes(handle, "GB", count, processes);
}
