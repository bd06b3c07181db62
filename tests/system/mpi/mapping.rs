//! Rollcall's main job, from /proc on each node to an MPI job on the free cores.

use rollcall_testbed::assert_contains;

use crate::common::{cluster, rollcall, sorted_lines};

#[test]
fn an_mpi_job_runs_on_the_mapped_hosts() {
    let network = cluster(3);
    let head = &network.head;
    network.start_sshd();
    network.write("hello.c", include_str!("../hello.c"));
    head.shell("mpicc.openmpi -o hello hello.c").success();
    let status = rollcall(head, "status -w n[1-3]").success();
    assert_contains(&status, "3 nodes: 3 up");

    let hostfile = rollcall(head, "map -w n[1-3] -n 4 --per-node 2").success();
    network.write("hostfile", &hostfile);
    let job = format!("{} --hostfile hostfile ./hello", network.mpirun());
    let output = head.shell(&job).success();

    // Each rank prints its host, and the sum of the numbers of all four ranks.
    let mut expected = Vec::new();
    for line in hostfile.lines() {
        let (host, slots) = line.split_once(" slots=").unwrap();
        expected.extend(vec![format!("{host} sum=6"); slots.parse().unwrap()]);
    }
    let ranks = sorted_lines(&output);
    assert_eq!(ranks, expected);
    assert_eq!(ranks.len(), 4);
}

#[test]
fn a_host_whose_link_is_cut_leaves_the_next_map_and_returns() {
    let network = cluster(3);
    let map_one_per_node = |ranks: &str| {
        let arguments = format!("map -w n[1-3] --per-node 1 --format list -n {ranks}");
        rollcall(&network.head, &arguments).success()
    };
    assert_eq!(map_one_per_node("3"), "n1\nn2\nn3\n");

    network.hosts[1].cut_link();
    assert_eq!(map_one_per_node("2..3"), "n1\nn3\n");
    let status = rollcall(&network.head, "status -w n[1-3]").success();
    let row = "n2    down   silent: no connection to port 7887 within 2s";
    assert_contains(&status, row);

    network.hosts[1].heal_link();
    assert_eq!(map_one_per_node("3"), "n1\nn2\nn3\n");
}

#[test]
fn a_name_that_does_not_resolve_is_unknown_and_spares_the_others() {
    let network = cluster(1);
    let status = rollcall(&network.head, "status -w n[1-2] --format csv").success();
    assert_contains(&status, "\nn1,up,");
    assert_contains(&status, "\nn2,unknown,the name does not resolve");
}
