//! `rollcall links` on test hosts with shaped links, whose rates must not depend on other tests.

use std::collections::BTreeSet;

use rollcall_testbed::{Lab, TestNetwork, assert_contains, wait_until};
use serde_json::Value;

use crate::common::{ROLLCALL, start_cluster_daemons_with};

/// The kernel shapes each packet on the machine's own cores. Four pairs at this rate leave them
/// mostly idle, so that the shapers alone set the rates.
const SOUND_MBIT: u32 = 200;
const SLOW_MBIT: u32 = 50;
const LOSE_TWO_PERCENT: &str = "numgen random mod 100 < 2 drop";
const CLOSE_ALL_BUT_SSH: &str = "tcp dport != { 22, 7887 } tcp flags syn / syn,ack";

/// A lab of hosts with two idle cores and sound links, which ana's commands take by default.
fn shaped_lab(hosts: usize) -> Lab {
    let lab = Lab::on(TestNetwork::with_idle_cores(hosts, 2), ROLLCALL);
    for host in &lab.network.hosts {
        host.shape_link(SOUND_MBIT);
    }
    let prepare = format!(
        "mkdir -p ~/.config/rollcall
         echo 'hosts = [\"ssh://n[1-{hosts}]\"]' >~/.config/rollcall/config.toml
         rollcall status --timeout 60s"
    );
    lab.shell(&prepare).success();
    lab
}

/// The JSON of a command of ana's, whose exit code must tell whether it has found anything.
fn report(lab: &Lab, command: &str) -> Value {
    let finished = lab.shell(&format!("rollcall {command} --format json"));
    let report: Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
    let code = i32::from(!findings_in(&report).is_empty());
    assert_eq!(finished.code, Some(code), "{finished:?}");
    report
}

/// Such as `n2 mtu`, or `null firewall` for a finding that is pinned on no node.
fn findings_in(report: &Value) -> BTreeSet<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    let lines = findings.map(|finding| format!("{} {}", finding["node"], finding["kind"]));
    lines.map(|line| line.replace('"', "")).collect()
}

#[track_caller]
fn assert_finds(lab: &Lab, command: &str, expected: &[&str]) -> Value {
    let report = report(lab, command);
    let expected = expected.iter().map(|line| line.to_string()).collect();
    assert_eq!(findings_in(&report), expected, "{report:#}");
    report
}

/// The two nodes that a run over all of the lab's hosts pairs first.
fn first_pair(lab: &Lab) -> [usize; 2] {
    let report = assert_finds(lab, "links", &[]);
    ["from", "to"].map(|end| {
        report["pairs"][0][end].as_str().unwrap()[1..]
            .parse()
            .unwrap()
    })
}

#[test]
fn each_fault_is_pinned_on_its_node_and_takes_effect() {
    let lab = shaped_lab(8);
    let host = |number: usize| &lab.network.hosts[number - 1];

    host(3).shape_link(SLOW_MBIT);
    let slow = assert_finds(&lab, "links", &["n3 slow_network"]);
    // Each figure must be its own node's. How exact it is, the benchmark shows.
    for node in slow["nodes"].as_array().unwrap() {
        let share =
            |key: &str, mbit: u32| node[key].as_f64().unwrap() / 125_000.0 / f64::from(mbit);
        let sent_mbit = if node["name"] == "n3" {
            SLOW_MBIT
        } else {
            SOUND_MBIT
        };
        assert!(
            (0.5..1.2).contains(&share("send_bytes_per_s", sent_mbit)),
            "{node}"
        );
        assert!(
            (0.5..1.2).contains(&share("receive_bytes_per_s", SOUND_MBIT)),
            "{node}"
        );
    }
    let map = lab
        .shell("rollcall map -n 14 --bound network --format mpich")
        .success();
    assert!(map.lines().count() == 7 && !map.contains("n3"), "{map}");
    assert_contains(
        &lab.shell("rollcall status --view links").success(),
        "Mbit/s",
    );

    host(5).filter_link(LOSE_TWO_PERCENT);
    assert_finds(&lab, "links", &["n3 slow_network", "n5 packet_loss"]);
    host(8).shell("ip link set eth0 mtu 1400").success();
    let all_three = ["n3 slow_network", "n5 packet_loss", "n8 mtu"];
    assert_finds(&lab, "links", &all_three);
    assert_finds(&lab, "doctor", &all_three);

    host(3).shape_link(SOUND_MBIT);
    host(5).heal_link();
    host(8).shell("ip link set eth0 mtu 1500").success();
    let [one, other] = first_pair(&lab);
    assert_finds(&lab, "doctor", &[]);

    host(one).shape_link(SLOW_MBIT);
    host(other).filter_link(LOSE_TWO_PERCENT);
    let expected = [
        format!("n{one} slow_network"),
        format!("n{other} packet_loss"),
    ];
    let paired = assert_finds(&lab, "links", &[&expected[0], &expected[1]]);
    assert_eq!(paired["pairs"][0]["from"], format!("n{one}"));
    assert_eq!(paired["pairs"][0]["to"], format!("n{other}"));
}

#[test]
fn twenty_runs_on_a_sound_network_accuse_nobody() {
    let lab = shaped_lab(8);
    for _ in 0..20 {
        assert_finds(&lab, "links", &[]);
    }
}

#[test]
fn a_firewall_is_named_as_that_and_two_nodes_have_no_culprit() {
    let lab = shaped_lab(4);
    let n2 = &lab.network.hosts[1];

    n2.filter_link(&format!("tcp dport != 5201 {CLOSE_ALL_BUT_SSH} drop"));
    assert_finds(&lab, "links", &["n2 firewall"]);
    assert_finds(&lab, "links --port 5201", &[]);
    n2.heal_link();

    n2.shape_link(SLOW_MBIT);
    let of_two = assert_finds(&lab, "links -w 'ssh://n[1-2]'", &["null slow_network"]);
    let message = of_two["findings"][0]["message"].as_str().unwrap();
    assert_contains(message, "with two nodes, the culprit cannot be told");
    assert_finds(&lab, "doctor", &[]);

    // Neither fault may pass for the two nodes' own standard, and be stored as that.
    let slow_inwards = "tc qdisc add dev to-n2 root tbf rate 50mbit burst 64kb latency 50ms";
    lab.network.head.shell(slow_inwards).success();
    assert_finds(&lab, "links -w 'ssh://n[1-2]'", &["null slow_network"]);
    lab.network.hosts[3]
        .shell("ip link set eth0 mtu 1400")
        .success();
    assert_finds(&lab, "links -w 'ssh://n[3-4]'", &["null mtu"]);
    let stored = lab.shell("rollcall status --view links").success();
    assert!(!stored.contains("1400"), "{stored}");
    let map =
        lab.shell("rollcall map -n 4 --bound network -w 'ssh://n[1,3]' --per-node 2 --format json");
    let map: Value = serde_json::from_str(&map.success()).unwrap();
    assert!(
        (0.4..0.6).contains(&map["nodes"][0]["share"].as_f64().unwrap()),
        "{map}"
    );
}

/// Moves some hosts behind a second switch, with an uplink of so many Mbit/s.
fn add_second_switch(lab: &Lab, names: &[&str], uplink_mbit: u32) {
    let mut script = format!(
        "ip link add name far up type bridge
         ip link add name uplink master far type veth peer name downlink
         ip link set downlink master lan
         for end in uplink downlink; do
             ip link set dev $end up
             tc qdisc add dev $end root tbf rate {uplink_mbit}mbit burst 64kb latency 20ms
         done\n"
    );
    for name in names {
        script += &format!("ip link set to-{name} master far\n");
    }
    lab.network.head.shell(&script).success();
}

#[test]
fn a_slow_uplink_stands_out_in_the_matrix_and_accuses_no_node() {
    let lab = shaped_lab(4);
    add_second_switch(&lab, &["n3", "n4"], SLOW_MBIT);

    let matrix = lab.shell("rollcall links --all-pairs");
    assert_contains(&matrix.stdout, "in 4 pairs between n[1-2] and n[3-4]");
    // A pair may also lose packets to the other that fills the uplink.
    let rows = matrix.stdout.lines().filter(|line| line.starts_with('n'));
    let marks = rows.map(|row| row.matches(['*', '!']).count());
    let slow_cells: Vec<_> = marks.filter(|count| *count > 0).collect();
    assert_eq!(slow_cells, [2, 2, 2, 2], "{}", matrix.stdout);
    matrix.failure(1);
    assert_finds(&lab, "doctor", &[]);
}

#[test]
fn pairs_that_share_a_bottleneck_accuse_no_node() {
    let lab = shaped_lab(8);
    add_second_switch(&lab, &["n2", "n4", "n6", "n8"], SOUND_MBIT);
    let report = assert_finds(&lab, "links", &[]);
    assert_contains(&report["notes"].to_string(), "they share a bottleneck");
}

#[test]
fn a_named_network_is_tested_and_roots_figures_reach_the_daemons() {
    let lab = shaped_lab(4);
    let network = &lab.network;
    start_cluster_daemons_with(network, "");
    for (host, number) in network.hosts[..3].iter().zip(1..) {
        let add_port = format!(
            "ip link add ib0 link eth0 up type macvlan
             ip addr add 198.51.100.{number}/24 dev ib0
             tc qdisc add dev ib0 root tbf rate 50mbit burst 64kb latency 50ms"
        );
        host.shell(&add_port).success();
    }

    let on_ib0 = assert_finds(&lab, "links --network ib0", &[]);
    assert_eq!(on_ib0["nodes"][2]["address"], "198.51.100.3");
    assert!(on_ib0["nodes"][2]["send_bytes_per_s"].as_u64().unwrap() < 7_000_000);
    assert_eq!(on_ib0["left_out"][0]["reason"], "it has no address on ib0");

    network.hosts[3].shape_link(SLOW_MBIT);
    let as_root = "install -D -m 600 ssh_config /run/root/ssh_config
        install -m 600 user_key /run/root/key
        sed -i 's|IdentityFile.*|IdentityFile /run/root/key|' /run/root/ssh_config
        mount -t tmpfs tmpfs /root
        ROLLCALL_SSH='ssh -F /run/root/ssh_config' /run/ana/bin/rollcall links -w 'n[1-4]'";
    for host in &network.hosts {
        host.shell("mount -t tmpfs tmpfs /root").success();
    }
    assert_contains(&network.head.shell(as_root).stdout, "n4: it sends 4");
    wait_until("the daemon's figures", || {
        let doctor = lab.ben().shell("rollcall doctor -w 'n[1-4]'");
        doctor.stdout.contains("n4") && doctor.stdout.contains("it sends 4")
    });
}

#[test]
fn nodes_in_use_are_left_out_the_rest_are_claimed_and_ctrl_c_leaves_nothing() {
    let lab = shaped_lab(5);
    let claims = || {
        lab.ben()
            .shell("rollcall claims -w 'ssh://n[1-5]'")
            .success()
    };
    let _job = lab.ben().start("rollcall run -w ssh://n5 -- sleep 600");
    wait_until("ben's claim", || claims().contains("n5"));
    let before: Vec<_> = lab
        .processes()
        .into_iter()
        .filter(|line| !line.starts_with("head"))
        .collect();

    let mut links = lab.start("echo $$ >pid; exec rollcall links --all-pairs");
    links.wait_for_log("round 1 of 3");
    assert_contains(&claims(), "n[1-4]  (rollcall links)");
    lab.shell("kill -INT $(cat pid)").success();
    links.finish();
    wait_until("the agents' end", || {
        let mut processes = lab.processes().into_iter();
        processes.all(|line| line.starts_with("head") || before.contains(&line))
    });
    assert!(!claims().contains("rollcall links"));
    for host in &lab.network.hosts {
        assert_eq!(host.shell("ss -Htan 'not sport 22'").success(), "");
    }

    let careful = assert_finds(&lab, "links", &[]);
    assert_eq!(careful["left_out"][0]["name"], "n5");
    let all = assert_finds(&lab, "links --busy", &[]);
    assert_eq!(all["nodes"].as_array().unwrap().len(), 5);
}
