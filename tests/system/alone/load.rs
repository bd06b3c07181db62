//! Maps, the service and launches on a machine whose cores are all busy.

use rollcall_testbed::{Lab, Running, TestHost, TestNetwork, assert_contains, wait_until};

use crate::common::{ROLLCALL, rollcall, start_cluster_daemons, start_service};

/// Starts this many endless loops for each CPU, on a host.
fn start_load(host: &TestHost, loops_per_cpu: usize) -> Vec<Running> {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let mut endless_loop = host.command("sh");
    endless_loop.args(["-c", "while :; do :; done"]);
    (0..loops_per_cpu * cpus)
        .map(|_| Running::start(&mut endless_loop))
        .collect()
}

#[test]
fn real_load_takes_cores_out_of_the_map_of_this_machine() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    wait_until("a free core", || {
        rollcall(host, "map -n 1").stdout == "head slots=1\n"
    });
    let _load = start_load(host, 2);
    wait_until("the load to show", || rollcall(host, "map").code == Some(3));
}

#[test]
fn a_node_under_full_load_is_not_called_down() {
    let network = TestNetwork::new(1);
    start_cluster_daemons(&network);
    start_service(&network, "-w n1");
    let get_summary = "curl -s localhost:7888/v1/summary";
    wait_until("the view", || {
        network.head.shell(get_summary).stdout.contains("\"up\"")
    });

    let _load = start_load(&network.hosts[0], 16);
    // The stream of events never ends, so curl fails after 12 s, and the summary follows.
    let script = format!("curl -sN -m 12 localhost:7888/v1/events || {get_summary}");
    let output = network.head.shell(&script).stdout;
    assert_contains(&output, "event: all");
    assert_contains(&output, "\"free_cores\":0");
    assert!(!output.contains("down"), "{output}");
}

#[test]
fn three_hundred_launches_at_once_all_run_within_sshds_default_limits() {
    let lab = Lab::new(1, ROLLCALL);
    lab.shell("rollcall status -w ssh://n1").success();
    let script = "
        for i in $(seq 300); do
            (
                rollcall run -w ssh://n1 --oversubscribe --timeout 5m -- sh -c 'echo ran >>ran'
                echo $? >>codes
            ) &
        done
        wait";
    let mut launches = lab.start(script);

    // All together may outlast a test's patience, so each wait is only for some more.
    for ended in (10..=300).step_by(10) {
        wait_until("ten more answers", || {
            let codes = lab.read("codes").unwrap_or_default();
            codes.lines().count() >= ended
        });
    }
    let messages = launches.finish().stderr;
    assert_eq!(lab.read("codes"), Some("0\n".repeat(300)), "{messages}");
    assert_eq!(lab.read("ran"), Some("ran\n".repeat(300)), "{messages}");
}
