//! The service among real hosts, users and Prometheus.

use rollcall_testbed::{Lab, TestNetwork, wait_until};

use crate::{ROLLCALL, cluster, start_daemon};

pub fn serve(network: &TestNetwork, flags: &str) {
    let script = format!("exec '{ROLLCALL}' serve --state-dir /run/claims {flags}");
    network.head.start(
        network.head.command("sh").args(["-c", &script]),
        "listening on",
    );
}

#[test]
fn prometheus_finds_the_daemons_through_the_service_and_takes_its_metrics() {
    let network = cluster(2);
    serve(&network, "-w 'n[1-2]'");
    let config = "global: {scrape_interval: 1s}\nscrape_configs:\n\
        - {job_name: nodes, http_sd_configs: [{url: 'http://localhost:7888/v1/targets', refresh_interval: 1s}]}\n\
        - {job_name: cluster, static_configs: [{targets: ['127.0.0.1:7888']}]}\n";
    std::fs::write(network.directory().join("prometheus.yml"), config).unwrap();
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=/run/tsdb",
        "--web.listen-address=127.0.0.1:9090",
    ];
    network.head.start(
        network.head.command("prometheus").args(flags),
        "ready to receive",
    );
    for (query, value) in [
        ("sum(up{node=~'n1|n2'})", "=> 2 "),
        ("rollcall_cluster_nodes{state='up'}", "=> 2 "),
    ] {
        let ask = format!("promtool query instant http://127.0.0.1:9090 \"{query}\"");
        wait_until(query, || network.head.shell(&ask).stdout.contains(value));
    }
    network
        .head
        .shell("curl -sf localhost:7888/metrics | promtool check metrics")
        .success();
}

#[test]
fn only_allowed_hosts_are_served_and_they_need_a_token_for_processes() {
    let network = cluster(2);
    serve(
        &network,
        &format!(
            "-w n1 --listen '[::]:7888' --allow {}",
            network.hosts[0].address
        ),
    );
    let from = |place: usize, words: &str| {
        network.hosts[place].shell(&format!("'{ROLLCALL}' {words} --from head"))
    };
    wait_until("the view", || from(0, "status").success().contains("1 up"));
    assert!(
        from(1, "status")
            .failure(1)
            .contains("is not in the service's allow list")
    );
    assert!(
        from(0, "status --view jobs")
            .failure(1)
            .contains("processes need a token")
    );
}

#[test]
fn on_the_socket_each_user_is_known_without_a_token_and_runs_jobs_through_ssh() {
    let lab = Lab::new(2, ROLLCALL);
    lab.network
        .hosts
        .iter()
        .for_each(|host| start_daemon(&lab.network, host));
    serve(&lab.network, "-w 'n[1-2]' --socket /run/rollcall.sock");
    let root = |words: &str| {
        lab.network.head.shell(&format!(
            "'{ROLLCALL}' {words} --from unix:/run/rollcall.sock"
        ))
    };
    let ana = |words: &str| {
        lab.shell(&format!(
            "ROLLCALL_FROM=unix:/run/rollcall.sock rollcall {words}"
        ))
    };
    wait_until("the view", || root("status").success().contains("2 up"));
    root("drain n1 --reason fans").success();
    assert!(
        ana("resume n1")
            .failure(1)
            .contains("it belongs to the user root")
    );
    assert_eq!(ana("run --oversubscribe hostname").success(), "n2\n");
    ana("drain n2 --reason mine").success();
    assert!(
        root("claims")
            .success()
            .contains("n2: drained by ana: mine")
    );
    root("resume 'n[1-2]'").success();
}
