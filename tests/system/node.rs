//! The daemon on a real node: scraped by Prometheus, guarding what is private, and where a mount
//! stalls or a quota holds.

use std::process::Command;

use rollcall_schemas::model::UnavailableCode;
use rollcall_testbed::{
    CpuQuota, Lab, TestHost, TestNetwork, assert_contains, finish, wait_for, wait_until,
};

use crate::common::{
    ROLLCALL, ROLLCALLD, ask, cluster, netcat, parse_document, rollcall, start_cluster_daemons,
    start_daemon,
};

#[test]
fn prometheus_scrapes_it_and_promtool_finds_nothing() {
    let network = cluster(1);
    let head = &network.head;
    let check_metrics = "
        curl -sSf --noproxy '*' http://n1:7887/metrics > metrics
        promtool check metrics < metrics";
    let lint = head.shell(check_metrics);
    assert_eq!(lint.stderr, "", "{lint:?}");
    assert_eq!(lint.success(), "");

    head.start_prometheus(
        "scrape_configs:\n\
         - {job_name: nodes, scrape_interval: 1s, static_configs: [{targets: ['n1:7887']}]}\n",
    );
    let query = "promtool query instant http://127.0.0.1:9090 \
                 'rollcall_ready == 1 and rollcall_cpu_free_cores >= 0'";
    wait_until("a scrape", || {
        head.shell(query).success().contains("instance=\"n1:7887\"")
    });
}

#[test]
fn processes_and_users_are_withheld_from_other_machines_and_hidepid_is_reported() {
    let network = cluster(1);
    check_that_the_head_sees_no_processes(&network.head);
    check_that_hidepid_is_reported(&network.hosts[0]);
}

fn check_that_the_head_sees_no_processes(head: &TestHost) {
    let document = ask(head, "n1", "pids users");
    let pids = document.proc.unwrap().pids.unwrap();
    let users = document.system.unwrap().users.unwrap();
    assert_eq!(pids.unavailable[0].code, Some(UnavailableCode::Withheld));
    assert_eq!(users.unavailable[0].code, Some(UnavailableCode::Withheld));
    assert!(pids.processes.is_empty());

    let over_http = head.shell("curl -s --noproxy '*' n1:7887/json?sections=pids");
    assert_contains(&over_http.success(), "withheld");
}

fn check_that_hidepid_is_reported(host: &TestHost) {
    let local_pids = || ask(host, "localhost", "pids").proc.unwrap().pids.unwrap();
    let all = local_pids();
    assert!(
        all.processes
            .iter()
            .any(|it| it.user.as_deref() == Some("root"))
    );

    host.shell("mount -o remount,hidepid=2 /proc").success();
    let restricted = wait_for("the restriction", || {
        let pids = local_pids();
        (pids.restricted == Some(true)).then_some(pids)
    });
    assert!(restricted.processes.iter().all(|it| it.uid != Some(0)));
}

#[test]
fn dash_d_listens_everywhere_once_there_is_an_allow_list_and_the_config_opens_and_admits() {
    let network = TestNetwork::idle(1);
    let head = &network.head;
    let cidr = TestNetwork::CIDR;
    let config = format!(
        "allow = '{cidr}'
         open = 'pids'

         [admit]
         groups = 'nogroup'"
    );
    network.write("config", config);
    start_daemon(&network.hosts[0], "-d 7887 --no-benchmarks --config config");
    let pids = ask(head, "n1", "pids").proc.unwrap().pids.unwrap();
    assert!(!pids.processes.is_empty());

    let refusal = rollcall(head, "map -w n1").failure(4);
    assert_contains(&refusal, "does not admit the user root");
    let map_as_a_member = format!("setpriv --groups nogroup '{ROLLCALL}' map -w n1");
    wait_until("a free core", || {
        head.shell(&map_as_a_member).code == Some(0)
    });
}

#[test]
fn a_jobs_claim_shows_to_all_and_its_user_and_name_only_to_those_who_may_see_processes() {
    let lab = Lab::on(TestNetwork::idle(1), ROLLCALL);
    let head = &lab.network.head;
    let node = &lab.network.hosts[0];
    start_cluster_daemons(&lab.network);
    let hold = "
        echo $$ >job.pid
        exec nc -klU '@rollcall/1/a1/cores=1&bytes=1048576&name=solver'";
    let _job = lab.ben().on(node).start(hold);

    wait_until("the claim with its user", || {
        let reply = netcat(node, "localhost", "send availability\n");
        reply
            .contains(r#"<claim id="a1" user="ben" name="solver" cores="1" memory_bytes="1048576""#)
    });
    let from_afar = netcat(head, "n1", "send availability\n");
    assert_contains(
        &from_afar,
        r#"<claim id="a1" cores="1" memory_bytes="1048576""#,
    );

    let amounts = "claimed: 1 core, 1 MiB";
    assert_contains(
        &rollcall(head, "status -w n1").success(),
        &format!("{amounts}\n"),
    );
    let with_holder = format!("{amounts}; by ben (solver)");
    assert_contains(
        &lab.shell("rollcall status -w ssh://n1").success(),
        &with_holder,
    );
    assert_contains(&rollcall(node, "status").success(), &with_holder);

    node.shell("kill -KILL $(cat work/job.pid)").success();
    wait_until("the claim to go", || {
        !netcat(head, "n1", "send availability\n").contains("<claim ")
    });
}

#[test]
fn a_claim_that_cannot_be_read_closes_the_node_and_is_named_only_there() {
    let lab = Lab::on(TestNetwork::idle(1), ROLLCALL);
    let head = &lab.network.head;
    let node = &lab.network.hosts[0];
    start_cluster_daemons(&lab.network);
    let _job = lab
        .ben()
        .on(node)
        .start("exec nc -klU @rollcall/2/a1/name=solver");

    let from_afar = wait_for("the gap", || {
        let table = rollcall(head, "status -w n1").success();
        table.contains("unready").then_some(table)
    });
    assert_contains(&from_afar, "claims: a claim cannot be read");
    assert!(!from_afar.contains("solver"), "{from_afar}");
    assert_contains(
        &rollcall(node, "status").success(),
        "@rollcall/2/a1/name=solver",
    );
    assert_contains(
        &rollcall(head, "map -w n1").stderr,
        "a claim cannot be read",
    );
}

/// Whether the daemon on `host` says that the mount at `path` responds.
fn mount_responds(host: &TestHost, path: &str) -> Option<bool> {
    let document = ask(host, "localhost", "mounts");
    let table = document.proc.unwrap().mounts.unwrap();
    let mount = table
        .mounts
        .iter()
        .find(|it| it.path.as_deref() == Some(path));
    mount.unwrap().responds
}

#[test]
fn a_stalled_fuse_mount_costs_itself_and_one_thread_until_it_returns() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    host.stall_a_mount();

    start_daemon(host, "--no-benchmarks");
    assert_eq!(mount_responds(host, "/run/stalled"), Some(false));
    assert_eq!(mount_responds(host, "/"), Some(true));
    let availability = wait_for("a second look", || {
        let availability = ask(host, "localhost", "availability").availability?;
        (availability.hung_mounts[0].waiting_s > Some(5.0)).then_some(availability)
    });
    assert!(availability.available_bytes().is_some());
    let count_threads = "grep -lx statfs /proc/$(pgrep -x rollcalld)/task/*/comm | wc -l";
    assert_eq!(host.shell(count_threads).success(), "1\n");

    host.resume_the_mount();
    wait_until("the mount to return", || {
        mount_responds(host, "/run/stalled") == Some(true)
    });
}

#[test]
fn a_real_quota_shapes_what_is_usable_and_free() {
    let quota = CpuQuota::new(0.5);
    let script = quota.script(&format!("'{ROLLCALLD}' --once"));
    let xml = finish(Command::new("sh").args(["-ec", &script])).success();
    let document = parse_document(&xml);

    let cpu = document.capability.unwrap().cpu.clone().unwrap();
    assert_eq!(cpu.usable_cores, Some(1));
    assert_eq!(cpu.quota_cpus, Some(0.5));
    assert!(document.availability.unwrap().free_cores().unwrap() <= 0.5);
}
