//! The main job: from /proc on each node to an MPI job on the free cores.

use rollcall_testbed::{Finished, TestNetwork, finish};

use crate::{ROLLCALL, cluster};

pub fn rollcall(network: &TestNetwork, args: &str) -> Finished {
    finish(network.head.command(ROLLCALL).args(args.split(' ')))
}

fn map(network: &TestNetwork, args: &str) -> String {
    rollcall(network, &format!("map {args}")).success()
}

#[test]
fn an_mpi_job_runs_on_the_mapped_hosts() {
    let network = cluster(3);
    let ssh_config = network.start_sshd();
    std::fs::write(network.directory().join("hello.c"), include_str!("hello.c")).unwrap();
    network
        .head
        .shell("mpicc.openmpi -o hello hello.c")
        .success();
    assert!(
        rollcall(&network, "status -w n[1-3]")
            .success()
            .contains("3 nodes: 3 up")
    );

    let hostfile = map(&network, "-w n[1-3] -n 4 --per-node 2");
    std::fs::write(network.directory().join("hostfile"), &hostfile).unwrap();
    let mut mpirun = network.head.command("mpirun.openmpi");
    mpirun.args([
        "--allow-run-as-root",
        "--mca",
        "btl",
        "tcp,self",
        "--mca",
        "plm_rsh_args",
        &format!("-F {}", ssh_config.display()),
    ]);
    let output = finish(mpirun.args(["--hostfile", "hostfile", "./hello"])).success();

    let mut ran: Vec<_> = output.lines().collect();
    ran.sort_unstable();
    let slots = hostfile
        .lines()
        .map(|line| line.split_once(" slots=").unwrap());
    let mapped: Vec<_> = slots
        .flat_map(|(host, slots)| vec![format!("{host} sum=6"); slots.parse().unwrap()])
        .collect();
    assert_eq!(ran, mapped);
    assert_eq!(ran.len(), 4);
}

#[test]
fn a_host_whose_link_is_cut_leaves_the_next_map_and_returns() {
    let network = cluster(3);
    let everywhere = "-w n[1-3] --per-node 1 --format list -n";
    assert_eq!(map(&network, &format!("{everywhere} 3")), "n1\nn2\nn3\n");
    network.hosts[1].cut_link();
    assert_eq!(map(&network, &format!("{everywhere} 2..3")), "n1\nn3\n");
    assert!(
        rollcall(&network, "status -w n[1-3]")
            .success()
            .contains("n2    down   silent: no connection to port 7887 within 2s")
    );
    network.hosts[1].heal_link();
    assert_eq!(map(&network, &format!("{everywhere} 3")), "n1\nn2\nn3\n");
}

#[test]
fn a_name_that_does_not_resolve_is_unknown_and_spares_the_others() {
    let status = rollcall(&cluster(1), "status -w n[1-2] --format csv").success();
    assert!(
        status.contains("\nn1,up,") && status.contains("\nn2,unknown,the name does not resolve"),
        "{status}"
    );
}
