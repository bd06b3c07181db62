// librollcall: survey a cluster, map a job onto it, and claim its nodes.
// Build with `pkg-config --cflags --libs rollcall`.
//
// Errors: a function that can fail returns a rollcall_status_t, and rollcall_error() then says why.
//
// Ownership:
// - An object that comes out through a `**` is yours. Give it back with the function that its type
//   names. After a failure it is NULL.
// - A pointer that a function returns belongs to the object that it came from, and lasts as long.
// - Objects can be freed in any order, and freeing NULL does nothing.
// - Arguments are copied.
//
// Data: text is UTF-8, and is never NULL in a struct. Structs may gain fields at their ends.
//
// Threads and processes:
// - Many threads can share an object. But while an object is in use it must not be freed, and a
//   request must not be changed.
// - A cluster does not survive a fork.
// - Asking nodes raises the soft limit on open files to the hard limit.
// - The library's threads block every signal.
// - A survey of this machine without a daemon starts plug-ins and GPU tools as children. They fail
//   if your program reaps them or ignores SIGCHLD.
//
// Made from the library's source by cbindgen.

#ifndef ROLLCALL_H
#define ROLLCALL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A flag of rollcall_open: stay connected to the nodes, so that each call answers at once.
#define ROLLCALL_LIVE 1

// How a call went. The numbers are the exit codes of `rollcall map`.
typedef enum rollcall_status_t {
    // The call succeeded.
    ROLLCALL_OK = 0,
    // The store of claims, the service or this machine has failed.
    ROLLCALL_FAILED = 1,
    // An argument, a variable or the config is wrong.
    ROLLCALL_USAGE = 2,
    // The request does not fit now, but could later.
    ROLLCALL_NOT_NOW = 3,
    // The request can never fit.
    ROLLCALL_NEVER = 4,
} rollcall_status_t;

// Whether a node can be used.
typedef enum rollcall_state_t {
    // The node's report is fresh, and says that it is ready. Only such a node is mapped.
    ROLLCALL_UP = 0,
    // The node answers, but is not ready.
    ROLLCALL_UNREADY = 1,
    // A person has taken the node out of use.
    ROLLCALL_DRAINED = 2,
    // The node's last report is too old to trust.
    ROLLCALL_LATE = 3,
    // The node refused the connection, was silent, or does not speak the protocol.
    ROLLCALL_DOWN = 4,
    // The node could not be asked, through a fault on this machine.
    ROLLCALL_UNKNOWN = 5,
} rollcall_state_t;

// A placement that no other caller gets. It is renewed until it is given back with
// rollcall_release, and ends at most a minute after this process.
typedef struct rollcall_claim_t rollcall_claim_t;

// A set of nodes, and the way to ask them. Give it back with rollcall_close.
typedef struct rollcall_cluster_t rollcall_cluster_t;

// Where a job's ranks go. Give one from rollcall_map back with rollcall_placement_free.
typedef struct rollcall_placement_t rollcall_placement_t;

// What a job needs. Give it back with rollcall_request_free.
typedef struct rollcall_request_t rollcall_request_t;

// The nodes of a cluster at one moment. Give it back with rollcall_survey_free.
typedef struct rollcall_survey_t rollcall_survey_t;

// One node. A number that is not known is -1. What is claimed does not count as free.
typedef struct rollcall_node_t {
    // This field is for the library alone.
    const void *internal;
    // The host as it was written, without scheme, user or port.
    const char *name;
    enum rollcall_state_t state;
    // Why the node is not up.
    const char *reason;
    const char *cpu_model;
    // The physical cores that jobs may use.
    int64_t usable_cores;
    double free_cores;
    int64_t usable_bytes;
    int64_t free_bytes;
    int64_t gpus;
    int64_t free_gpus;
    // All that is known of the node, as in `rollcall status --format json`.
    const char *json;
} rollcall_node_t;

// One node's part of a job.
typedef struct rollcall_assignment_t {
    // The node's name.
    const char *name;
    // How many ranks the node gets.
    uint32_t slots;
    // The node's part of the job's total speed, from 0 to 1. If any chosen node is unmeasured,
    // this is its part of the ranks instead.
    double share;
    // The UUIDs of its ranks' GPUs, with commas between them.
    const char *gpus;
    // The node as it was when it was chosen.
    const struct rollcall_node_t *node;
} rollcall_assignment_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last call failed, or the empty string after ROLLCALL_OK. The text lasts until
// another call fails or returns a status.
const char *rollcall_error(void);

// The library's version, such as "0.1.0".
const char *rollcall_version(void);

// Opens `nodes`, which is a node set such as "n[01-16]" or "ssh://gpu[1-4]", a service's URL, or
// "" for no node yet. NULL stands for the nodes that the command `rollcall` would ask. `flags` is
// 0 or ROLLCALL_LIVE.
enum rollcall_status_t rollcall_open(const char *nodes, uint32_t flags, struct rollcall_cluster_t **cluster);

// Closes the cluster's connections, and frees it. Its claims go on until they are released.
void rollcall_close(struct rollcall_cluster_t *cluster);

// Adds a node set to a cluster that was opened with one.
enum rollcall_status_t rollcall_add_hosts(const struct rollcall_cluster_t *cluster, const char *nodes);

// Takes a node set out of a cluster that was opened with one.
enum rollcall_status_t rollcall_remove_hosts(const struct rollcall_cluster_t *cluster, const char *nodes);

// Sets how long the nodes have to answer, as `--timeout` does. A live cluster connects anew.
enum rollcall_status_t rollcall_set_timeout(const struct rollcall_cluster_t *cluster, double seconds);

// Sets how long a map or a claim keeps trying while its request does not fit now, as `--wait`
// does. The default is 0.
enum rollcall_status_t rollcall_set_wait(const struct rollcall_cluster_t *cluster, double seconds);

// Places a request. This respects others' claims, and makes none.
enum rollcall_status_t rollcall_map(const struct rollcall_cluster_t *cluster,
                                    const struct rollcall_request_t *request,
                                    struct rollcall_placement_t **placement);

// How many ranks are placed.
uint32_t rollcall_placement_ranks(const struct rollcall_placement_t *placement);

// How many nodes get ranks.
size_t rollcall_placement_count(const struct rollcall_placement_t *placement);

// The part of the node at `index`, from 0, or NULL past the last.
const struct rollcall_assignment_t *rollcall_placement_assignment(const struct rollcall_placement_t *placement,
                                                                  size_t index);

// The placement in one of the formats of `rollcall map`, such as "openmpi" or "json". If the
// result is NULL, rollcall_error() says why.
const char *rollcall_placement_text(const struct rollcall_placement_t *placement, const char *format);

// Frees the placement, with its assignments and texts.
void rollcall_placement_free(struct rollcall_placement_t *placement);

// Maps and claims in one step. `note`, which may be NULL, says in `rollcall claims` what the claim
// is for.
enum rollcall_status_t rollcall_claim(const struct rollcall_cluster_t *cluster,
                                      const struct rollcall_request_t *request,
                                      const char *note,
                                      struct rollcall_claim_t **claim);

// The claim's name in `rollcall claims`.
const char *rollcall_claim_id(const struct rollcall_claim_t *claim);

// The placement that the claim holds.
const struct rollcall_placement_t *rollcall_claim_placement(const struct rollcall_claim_t *claim);

// Whether the claim still holds. It does not once a renewal has found it gone, as when an admin
// has released it, nor while no renewal has succeeded for a minute.
bool rollcall_claim_is_held(const struct rollcall_claim_t *claim);

// Ends the claim, and frees it with its placement. After a failure the claim is freed all the
// same, and expires by itself.
enum rollcall_status_t rollcall_release(struct rollcall_claim_t *claim);

// Makes a request for one rank with one core.
enum rollcall_status_t rollcall_request_new(struct rollcall_request_t **request);

// Sets what a flag of `rollcall map` would, by the same rules: ("np", "4..16"), ("mem", "8G"),
// ("no-local", "true"). The keys cpu-flag, gpu-model, label, mount and where add up. Set gpu-mem
// before per-gpu. After a failure the request is as it was.
enum rollcall_status_t rollcall_request_set(struct rollcall_request_t *request, const char *key, const char *value);

// Frees the request.
void rollcall_request_free(struct rollcall_request_t *request);

// Asks every node. A node that is down is listed as such, and does not make the call fail.
enum rollcall_status_t rollcall_survey(const struct rollcall_cluster_t *cluster, struct rollcall_survey_t **survey);

// How many nodes the survey has.
size_t rollcall_survey_count(const struct rollcall_survey_t *survey);

// The node at `index`, from 0 in the order of the host list, or NULL past the last.
const struct rollcall_node_t *rollcall_survey_node(const struct rollcall_survey_t *survey, size_t index);

// Frees the survey, with its nodes.
void rollcall_survey_free(struct rollcall_survey_t *survey);

// A measured speed, such as "flops.core" in GFLOP/s or "triad.node" in GB/s. It is -1 if the node
// has no benchmark of that name.
double rollcall_node_speed(const struct rollcall_node_t *node, const char *benchmark);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ROLLCALL_H */
