//! The daemon's figures beside the system's own tools, and on a node where things are amiss.

use std::fs;
use std::process::Command;

use rollcall_schemas::model::{Document, UnavailableCode};
use rollcall_testbed::{
    CpuQuota, TestHost, TestNetwork, finish, finish_with_input, wait_for, wait_until,
};

use crate::{ROLLCALL, ROLLCALLD, cluster};

pub fn document(xml: &str) -> Document {
    Document::from_xml(xml.as_bytes()).unwrap()
}

pub fn ask(from: &TestHost, host: &str, sections: &str) -> Document {
    let reply = finish_with_input(
        from.command("nc").args(["-N", host, "7887"]),
        format!("send {sections}\n"),
    )
    .success();
    document(reply.split_once("\n\n").unwrap().1)
}

#[test]
fn prometheus_scrapes_it_and_promtool_finds_nothing() {
    let network = cluster(1);
    let head = &network.head;
    let lint = head
        .shell("curl -sSf --noproxy '*' http://n1:7887/metrics > metrics; promtool check metrics < metrics");
    assert_eq!(
        (lint.code, lint.stdout + &lint.stderr),
        (Some(0), String::new())
    );

    let config = "scrape_configs: [{job_name: nodes, scrape_interval: 1s, static_configs: [{targets: ['n1:7887']}]}]";
    fs::write(network.directory().join("prometheus.yml"), config).unwrap();
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
    ];
    head.start(head.command("prometheus").args(flags), "Server is ready");
    let query = "promtool query instant http://127.0.0.1:9090 'rollcall_ready == 1 and rollcall_cpu_free_cores >= 0'";
    wait_until("a scrape", || {
        head.shell(query).success().contains("instance=\"n1:7887\"")
    });
}

#[test]
fn processes_and_users_are_withheld_from_other_machines_and_hidepid_is_reported() {
    let network = cluster(1);
    let host = &network.hosts[0];
    let remote = ask(&network.head, "n1", "pids users");
    let (pids, users) = (
        remote.proc.unwrap().pids.unwrap(),
        remote.system.unwrap().users.unwrap(),
    );
    assert_eq!(
        [pids.unavailable[0].code, users.unavailable[0].code],
        [Some(UnavailableCode::Withheld); 2]
    );
    assert!(pids.processes.is_empty());
    assert!(
        network
            .head
            .shell("curl -s --noproxy '*' n1:7887/json?sections=pids")
            .success()
            .contains("withheld")
    );

    let local = || ask(host, "localhost", "pids").proc.unwrap().pids.unwrap();
    assert!(
        local()
            .processes
            .iter()
            .any(|process| process.user.as_deref() == Some("root"))
    );
    host.shell("mount -o remount,hidepid=2 /proc").success();
    let hidden = wait_for("the restriction", || {
        Some(local()).filter(|pids| pids.restricted == Some(true))
    });
    assert!(
        hidden
            .processes
            .iter()
            .all(|process| process.uid != Some(0))
    );
}

#[test]
fn dash_d_listens_everywhere_once_there_is_an_allow_list_and_the_config_opens_and_admits() {
    let network = TestNetwork::idle(1);
    let host = &network.hosts[0];
    let config = format!(
        "allow = '{}'\nopen = 'pids'\n[admit]\ngroups = 'nogroup'",
        TestNetwork::CIDR
    );
    fs::write(network.directory().join("config"), config).unwrap();
    host.start(
        host.command(ROLLCALLD)
            .args(["-d", "7887", "--no-benchmarks", "--config", "config"]),
        "listening on",
    );
    assert!(
        !ask(&network.head, "n1", "pids")
            .proc
            .unwrap()
            .pids
            .unwrap()
            .processes
            .is_empty()
    );
    let map = format!("'{ROLLCALL}' map -w n1");
    assert!(
        network
            .head
            .shell(&map)
            .failure(4)
            .contains("does not admit the user root")
    );
    wait_until("a free core", || {
        network
            .head
            .shell(&format!("setpriv --groups nogroup {map}"))
            .code
            == Some(0)
    });
}

#[test]
fn a_stalled_fuse_mount_costs_itself_and_one_thread_until_it_returns() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    host.shell("mkdir behind /run/stalled; bindfs -f behind /run/stalled & echo $! > bindfs.pid")
        .success();
    wait_until("the mount", || {
        host.shell("mountpoint /run/stalled").code == Some(0)
    });
    host.shell("kill -STOP $(cat bindfs.pid)").success();
    host.start(
        host.command(ROLLCALLD).arg("--no-benchmarks"),
        "listening on",
    );
    let responds = |path: &str| {
        let mounts = ask(host, "localhost", "mounts")
            .proc
            .unwrap()
            .mounts
            .unwrap();
        mounts
            .mounts
            .iter()
            .find(|mount| mount.path.as_deref() == Some(path))
            .unwrap()
            .responds
    };
    assert_eq!(
        [responds("/run/stalled"), responds("/")],
        [Some(false), Some(true)]
    );
    let availability = wait_for("a second look", || {
        ask(host, "localhost", "availability")
            .availability
            .filter(|free| free.hung_mounts[0].waiting_s > Some(5.0))
    });
    assert!(availability.available_bytes().is_some());
    assert_eq!(
        host.shell("grep -lx statfs /proc/$(pgrep -x rollcalld)/task/*/comm | wc -l")
            .success(),
        "1\n"
    );
    host.shell("kill -CONT $(cat bindfs.pid)").success();
    wait_until("the mount to return", || {
        responds("/run/stalled") == Some(true)
    });
}

#[test]
fn a_real_quota_shapes_what_is_usable_and_free() {
    let cgroup = CpuQuota::new(0.5);
    let ours = document(
        &finish(Command::new("sh").args(["-ec", &cgroup.script(&format!("'{ROLLCALLD}' --once"))]))
            .success(),
    );
    let cpu = ours.capability.unwrap().cpu.clone().unwrap();
    assert_eq!((cpu.usable_cores, cpu.quota_cpus), (Some(1), Some(0.5)));
    assert!(ours.availability.unwrap().free_cores().unwrap() <= 0.5);
}
