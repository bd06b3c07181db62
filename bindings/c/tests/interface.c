// Calls every function. Its arguments are two idle nodes of 4 cores and 2 GPUs, whose flops.core are 10 and 30; and one that is down.

#include <math.h>
#include <rollcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(truth) ((truth) ? (void)0 : (fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #truth, rollcall_error()), exit(1)))
#define OK(call) CHECK((call) == ROLLCALL_OK && !*rollcall_error())
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(rollcall_error(), words))

static rollcall_cluster_t *open_and_survey(uint32_t flags, char **hosts) {
    rollcall_cluster_t *cluster;
    rollcall_survey_t *all, *fewer;
    OK(rollcall_open("", flags, &cluster));
    OK(rollcall_set_timeout(cluster, 60));
    for (int index = 0; index < 3; index++) OK(rollcall_add_hosts(cluster, hosts[index]));
    OK(rollcall_survey(cluster, &all));
    OK(rollcall_remove_hosts(cluster, hosts[2]));
    OK(rollcall_survey(cluster, &fewer));
    CHECK(rollcall_survey_count(all) == 3 && rollcall_survey_count(fewer) == 2 && !rollcall_survey_node(all, 3));
    rollcall_survey_free(fewer);

    const rollcall_node_t *fast = rollcall_survey_node(all, 1), *down = rollcall_survey_node(all, 2);
    CHECK(fast->state == ROLLCALL_UP && !*fast->reason && strstr(hosts[1], fast->name) && strstr(fast->json, "\"up\""));
    CHECK(fast->usable_cores == 4 && fast->free_cores == 4 && fast->gpus == 2 && fast->free_gpus == 2);
    CHECK(fast->usable_bytes == 8000 && fast->free_bytes == 6000 && !strcmp(fast->cpu_model, "Test CPU"));
    CHECK(rollcall_node_speed(fast, "flops.core") == 30 && rollcall_node_speed(fast, "none") == -1);
    CHECK(down->state == ROLLCALL_DOWN && strstr(down->reason, "refused") && down->free_cores == -1 && down->gpus == -1);
    rollcall_survey_free(all);
    return cluster;
}

static void choose_cards(rollcall_cluster_t *cluster) {
    rollcall_request_t *request;
    rollcall_placement_t *placement;
    OK(rollcall_request_new(&request));
    OK(rollcall_request_set(request, "np", "2"));
    OK(rollcall_request_set(request, "gpu-model", "model b"));
    OK(rollcall_request_set(request, "same-gpu-model", "true"));
    OK(rollcall_request_set(request, "gpu-mem", "4B"));
    OK(rollcall_request_set(request, "per-gpu", "2"));
    OK(rollcall_map(cluster, request, &placement));
    CHECK(!strcmp(rollcall_placement_assignment(placement, 0)->gpus, "b30,b30"));
    rollcall_placement_free(placement);
    rollcall_request_free(request);
}

static void map_and_claim(rollcall_cluster_t *cluster) {
    rollcall_request_t *request;
    rollcall_placement_t *placement, *none;
    rollcall_claim_t *claim;
    choose_cards(cluster);
    OK(rollcall_request_new(&request));
    OK(rollcall_request_set(request, "all-cpus", "true"));
    OK(rollcall_request_set(request, "gpus", "1"));
    OK(rollcall_request_set(request, "seed", "7"));
    FAILS(rollcall_request_set(request, "mem", "8"), ROLLCALL_USAGE, "mem: a size needs a unit");
    OK(rollcall_map(cluster, request, &placement));
    const rollcall_assignment_t *fast = rollcall_placement_assignment(placement, 1);
    CHECK(rollcall_placement_ranks(placement) == 4 && rollcall_placement_count(placement) == 2);
    CHECK(fast->slots == 2 && fast->share == 0.75 && !strcmp(fast->gpus, "a30,b30") && !rollcall_placement_assignment(placement, 2));
    const char *hostfile = rollcall_placement_text(placement, "openmpi");
    CHECK(rollcall_placement_text(placement, "json") && rollcall_placement_text(placement, "openmpi") == hostfile);
    CHECK(!rollcall_placement_text(placement, "lam") && strstr(rollcall_error(), "expected one of openmpi"));
    const char *why = rollcall_error();
    CHECK(rollcall_placement_text(placement, "xml") && strstr(why, "expected one of"));

    OK(rollcall_claim(cluster, request, "a test", &claim));
    CHECK(*rollcall_claim_id(claim) && rollcall_claim_is_held(claim));
    OK(rollcall_set_wait(cluster, 0.1));
    FAILS(rollcall_map(cluster, request, &none), ROLLCALL_NOT_NOW, "0 of 2 GPUs free");
    CHECK(!none);
    OK(rollcall_release(claim));
    OK(rollcall_claim(cluster, request, NULL, &claim));
    OK(rollcall_request_set(request, "label", "rack=a3"));
    OK(rollcall_request_set(request, "label", "row=7"));
    FAILS(rollcall_map(cluster, request, &none), ROLLCALL_NEVER, "rack");

    // What came from a cluster outlasts it.
    rollcall_close(cluster);
    rollcall_request_free(request);
    CHECK(strstr(hostfile, " slots=2\n") && rollcall_node_speed(fast->node, "flops.core") == 30);
    CHECK(rollcall_placement_ranks(rollcall_claim_placement(claim)) == 4);
    OK(rollcall_release(claim));
    rollcall_placement_free(placement);
}

static void misuse(void) {
    rollcall_cluster_t *cluster;
    rollcall_survey_t *survey;
    FAILS(rollcall_open("n[3-", 0, &cluster), ROLLCALL_USAGE, "n[3-");
    FAILS(rollcall_open("\xff", 0, &cluster), ROLLCALL_USAGE, "not UTF-8");
    FAILS(rollcall_open("", 64, &cluster), ROLLCALL_USAGE, "flag");
    FAILS(rollcall_open("", 0, NULL), ROLLCALL_USAGE, "is NULL");
    FAILS(rollcall_survey(cluster, &survey), ROLLCALL_USAGE, "the cluster is NULL");
    OK(rollcall_open("unix:/none", 0, &cluster));
    FAILS(rollcall_survey(cluster, &survey), ROLLCALL_FAILED, "unix:/none");
    FAILS(rollcall_add_hosts(cluster, "n1"), ROLLCALL_USAGE, "node set");
    FAILS(rollcall_set_wait(cluster, NAN), ROLLCALL_USAGE, "seconds");
    rollcall_close(cluster);
    rollcall_close(NULL);
    OK(rollcall_release(NULL));
    CHECK(!rollcall_survey_count(NULL) && !rollcall_survey_node(NULL, 0) && rollcall_node_speed(NULL, NULL) == -1);
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    map_and_claim(open_and_survey(0, argv + 1));
    map_and_claim(open_and_survey(ROLLCALL_LIVE, argv + 1));
    misuse();
    puts(rollcall_version());
}
