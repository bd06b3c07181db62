//! The service among real hosts, users and Prometheus.

use rollcall_testbed::{Lab, TestNetwork, assert_contains, wait_until};

use crate::common::{ROLLCALL, cluster, rollcall, start_cluster_daemons, start_service};

const PROMETHEUS_CONFIG: &str = "
global: {scrape_interval: 1s}
scrape_configs:
- job_name: nodes
  http_sd_configs: [{url: 'http://localhost:7888/v1/targets', refresh_interval: 1s}]
- job_name: cluster
  static_configs: [{targets: ['127.0.0.1:7888']}]
";

/// Waits until the Prometheus on the head answers a query with the value 2.
fn await_value_of_two(network: &TestNetwork, query: &str) {
    let script = format!("promtool query instant http://127.0.0.1:9090 \"{query}\"");
    wait_until(query, || {
        network.head.shell(&script).stdout.contains("=> 2 ")
    });
}

#[test]
fn prometheus_finds_the_daemons_through_the_service_and_takes_its_metrics() {
    let network = cluster(2);
    start_service(&network, "-w 'n[1-2]'");
    network.head.start_prometheus(PROMETHEUS_CONFIG);
    await_value_of_two(&network, "sum(up{node=~'n1|n2'})");
    await_value_of_two(&network, "rollcall_cluster_nodes{state='up'}");

    let lint = "curl -sf localhost:7888/metrics | promtool check metrics";
    network.head.shell(lint).success();
}

#[test]
fn only_allowed_hosts_are_served_and_they_need_a_token_for_processes() {
    let network = cluster(2);
    let allowed = &network.hosts[0];
    let stranger = &network.hosts[1];
    let flags = format!("-w n1 --listen '[::]:7888' --allow {}", allowed.address);
    start_service(&network, &flags);
    wait_until("the view", || {
        let status = rollcall(allowed, "status --from head").success();
        status.contains("1 up")
    });

    let refusal = rollcall(stranger, "status --from head").failure(1);
    assert_contains(&refusal, "is not in the service's allow list");
    let refusal = rollcall(allowed, "status --view jobs --from head").failure(1);
    assert_contains(&refusal, "processes need a token");
}

#[test]
fn on_the_socket_each_user_is_known_without_a_token_and_runs_jobs_through_ssh() {
    const SOCKET: &str = "/run/rollcall.sock";
    let lab = Lab::new(2, ROLLCALL);
    let head = &lab.network.head;
    start_cluster_daemons(&lab.network);
    start_service(&lab.network, &format!("-w 'n[1-2]' --socket {SOCKET}"));
    let as_root = |words: &str| rollcall(head, &format!("{words} --from unix:{SOCKET}"));
    let as_ana = |words: &str| lab.shell(&format!("ROLLCALL_FROM=unix:{SOCKET} rollcall {words}"));
    wait_until("the view", || as_root("status").success().contains("2 up"));

    as_root("drain n1 --reason fans").success();
    let refusal = as_ana("resume n1").failure(1);
    assert_contains(&refusal, "it belongs to the user root");
    assert_eq!(as_ana("run --oversubscribe hostname").success(), "n2\n");

    as_ana("drain n2 --reason mine").success();
    assert_contains(&as_root("claims").success(), "n2: drained by ana: mine");
    as_root("resume n[1-2]").success();
}
