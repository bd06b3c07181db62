// Calls every function of librollcall, and reads every field of its structs.

#include <rollcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, rollcall_error()); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)

static const int64_t GIB = 1 << 30;

static void survey(const rollcall_cluster_t *cluster) {
    rollcall_survey_t *survey = NULL;
    CHECK(rollcall_survey(cluster, &survey) == ROLLCALL_OK);
    CHECK(rollcall_survey_count(survey) == 4);
    CHECK(rollcall_survey_node(survey, 4) == NULL);

    const rollcall_node_t *node = rollcall_survey_node(survey, 0);
    CHECK(strcmp(node->name, "127.0.0.11") == 0);
    CHECK(node->state == ROLLCALL_UP);
    CHECK(strcmp(node->reason, "") == 0);
    CHECK(strcmp(node->cpu_model, "Made-up CPU") == 0);
    CHECK(node->usable_cores == 4 && node->free_cores == 4.0);
    CHECK(node->usable_bytes == 16 * GIB && node->free_bytes == 12 * GIB);
    CHECK(node->gpus == 2 && node->free_gpus == 2);
    CHECK(strstr(node->json, "\"capability\"") != NULL);
    CHECK(rollcall_node_speed(node, "flops.core") == 60.0);
    CHECK(rollcall_node_speed(node, "nothing") == -1.0);

    const rollcall_node_t *drained = rollcall_survey_node(survey, 2);
    CHECK(drained->state == ROLLCALL_DRAINED && strcmp(drained->reason, "thesis run") == 0);
    const rollcall_node_t *down = rollcall_survey_node(survey, 3);
    CHECK(down->state == ROLLCALL_DOWN && down->usable_cores == -1);
    rollcall_survey_free(survey);
}

static void map_and_claim(const rollcall_cluster_t *cluster) {
    rollcall_request_t *request = NULL;
    CHECK(rollcall_request_new(&request) == ROLLCALL_OK);
    CHECK(rollcall_request_set(request, "mem", "8") == ROLLCALL_USAGE);
    CHECK(strlen(rollcall_error()) > 0);
    CHECK(rollcall_request_set(request, "np", "2..8") == ROLLCALL_OK);
    CHECK(rollcall_request_set(request, "gpus", "1") == ROLLCALL_OK);
    CHECK(rollcall_request_set(request, "cpu-flag", "avx2") == ROLLCALL_OK);
    CHECK(rollcall_request_set(request, "no-local", "true") == ROLLCALL_OK);

    rollcall_placement_t *placement = NULL;
    CHECK(rollcall_map(cluster, request, &placement) == ROLLCALL_OK);
    CHECK(rollcall_placement_ranks(placement) == 2);
    CHECK(rollcall_placement_count(placement) == 1);
    CHECK(strcmp(rollcall_placement_text(placement, "openmpi"), "127.0.0.11 slots=2\n") == 0);
    CHECK(rollcall_placement_text(placement, "nothing") == NULL);

    const rollcall_assignment_t *part = rollcall_placement_assignment(placement, 0);
    CHECK(strcmp(part->name, "127.0.0.11") == 0);
    CHECK(part->slots == 2 && part->share == 1.0);
    CHECK(strcmp(part->gpus, "GPU-0,GPU-1") == 0);
    CHECK(part->node->usable_cores == 4);
    rollcall_placement_free(placement);

    rollcall_claim_t *claim = NULL;
    CHECK(rollcall_claim(cluster, request, "a note", &claim) == ROLLCALL_OK);
    CHECK(rollcall_claim_is_held(claim) && strlen(rollcall_claim_id(claim)) > 0);
    CHECK(rollcall_placement_ranks(rollcall_claim_placement(claim)) == 2);
    CHECK(rollcall_map(cluster, request, &placement) == ROLLCALL_NOT_NOW && placement == NULL);
    CHECK(rollcall_release(claim) == ROLLCALL_OK);

    CHECK(rollcall_remove_hosts(cluster, "@lab!@gpu") == ROLLCALL_OK);
    CHECK(rollcall_request_set(request, "np", "3") == ROLLCALL_OK);
    CHECK(rollcall_map(cluster, request, &placement) == ROLLCALL_NEVER);
    rollcall_request_free(request);
}

int main(void) {
    CHECK(strlen(rollcall_version()) > 0);

    rollcall_cluster_t *cluster = NULL;
    CHECK(rollcall_open("", 0, &cluster) == ROLLCALL_OK);
    CHECK(rollcall_set_timeout(cluster, 60) == ROLLCALL_OK);
    CHECK(rollcall_set_wait(cluster, 0) == ROLLCALL_OK);
    CHECK(rollcall_add_hosts(cluster, "@lab") == ROLLCALL_OK);
    survey(cluster);
    map_and_claim(cluster);
    rollcall_close(cluster);

    CHECK(rollcall_open(NULL, ROLLCALL_LIVE, &cluster) == ROLLCALL_OK);
    CHECK(rollcall_set_timeout(cluster, 60) == ROLLCALL_OK);
    survey(cluster);
    rollcall_close(cluster);

    CHECK(rollcall_open("n[1-", 0, &cluster) == ROLLCALL_USAGE && cluster == NULL);
    return 0;
}
