//! Maps, the service and launches on a machine whose cores are all busy.

use rollcall_testbed::{Lab, Running, TestNetwork, wait_for, wait_until};

use crate::mpi::rollcall;
use crate::service::serve;
use crate::{ROLLCALL, start_daemon};

#[test]
fn real_load_takes_cores_out_of_the_map_of_this_machine() {
    let network = TestNetwork::new(0);
    wait_until("a free core", || {
        rollcall(&network, "map -n 1").stdout == "head slots=1\n"
    });
    let cpus = std::thread::available_parallelism().unwrap().get();
    let _load: Vec<_> = (0..2 * cpus)
        .map(|_| {
            Running::start(
                network
                    .head
                    .command("sh")
                    .args(["-c", "while :; do :; done"]),
            )
        })
        .collect();
    wait_until("the load to show", || {
        rollcall(&network, "map").code == Some(3)
    });
}

#[test]
fn a_node_under_full_load_is_not_called_down() {
    let network = TestNetwork::new(1);
    start_daemon(&network, &network.hosts[0]);
    serve(&network, "-w n1");
    wait_until("the view", || {
        network
            .head
            .shell("curl -s localhost:7888/v1/summary")
            .stdout
            .contains("\"up\"")
    });
    let count = 16 * std::thread::available_parallelism().unwrap().get();
    let _load: Vec<_> = (0..count)
        .map(|_| {
            Running::start(
                network.hosts[0]
                    .command("sh")
                    .args(["-c", "while :; do :; done"]),
            )
        })
        .collect();
    let events = network
        .head
        .shell("curl -sN -m 12 localhost:7888/v1/events || curl -s localhost:7888/v1/summary")
        .stdout;
    assert!(
        events.contains("event: all")
            && !events.contains("down")
            && events.contains("\"free_cores\":0"),
        "{events}"
    );
}

#[test]
fn three_hundred_launches_at_once_all_run_within_sshds_default_limits() {
    let lab = Lab::new(1, ROLLCALL);
    lab.shell("rollcall status -w ssh://n1").success();
    let one = "rollcall run -w ssh://n1 --oversubscribe --timeout 5m -- sh -c 'echo ran >>ran'; echo $? >>codes";
    let mut all = lab.start(&format!("for i in $(seq 300); do ({one}) & done; wait"));
    for count in (10..=300).step_by(10) {
        wait_for("ten more answers", || {
            lab.read("codes")
                .filter(|codes| codes.lines().count() >= count)
        });
    }
    let said = all.finish().stderr;
    assert_eq!(
        (lab.read("codes"), lab.read("ran")),
        (Some("0\n".repeat(300)), Some("ran\n".repeat(300))),
        "{said}"
    );
}
