//! The manual's certificates with other programs, clients on other machines, and a start as root.

use rollcall_testbed::{Running, TestHost, TestNetwork, assert_contains, text_between, wait_until};

use crate::common::{ROLLCALL, ROLLCALLD, in_project, shell_in, start_daemon};

#[test]
fn the_manuals_certificates_work_with_rollcall_openssl_and_curl() {
    let network = TestNetwork::new(1);
    let head = &network.head;
    let node = &network.hosts[0];

    // The page's first script makes the directories `n1`, `head` and `ana`.
    let manual = std::fs::read_to_string(in_project("docs/security.md")).unwrap();
    let make_certificates = text_between(&manual, "```sh\n", "```").unwrap();
    head.shell(make_certificates).success();
    start_daemon(node, "-d 7887 --no-benchmarks --user root --tls n1");
    let service = format!("exec '{ROLLCALL}' serve -w tls://n1 --listen 0.0.0.0 --tls head");
    head.start_server(&service);

    check_that_unfit_certificates_are_named(node);
    check_rollcall_over_tls(head);
    check_openssl(head);
    check_curl(head);
}

fn check_that_unfit_certificates_are_named(node: &TestHost) {
    // The check reads the files as the user that the daemon would become.
    let unreadable = node.shell(&format!("{ROLLCALLD} --check-config --tls n1"));
    assert_contains(&unreadable.failure(2), "ca.pem: Permission denied");

    let for_a_client = node.shell(&format!("{ROLLCALLD} --check-config --user root --tls ana"));
    assert_contains(&for_a_client.failure(2), "see its extendedKeyUsage");
}

fn check_rollcall_over_tls(head: &TestHost) {
    let status = |flags: &str| {
        let script = format!("ROLLCALL_TLS=ana {ROLLCALL} status {flags}");
        head.shell(&script).success()
    };
    assert_contains(&status("-w tls://n1"), "1 up");
    wait_until("the service's node", || {
        status("--from https://head").contains("1 up")
    });
}

fn check_openssl(head: &TestHost) {
    let s_client = |identity: &str| {
        head.shell(&format!(
            "printf 'send loadavg\\nquit\\n' |
                 openssl s_client -quiet -verify_return_error -verify_hostname n1 \
                 -connect n1:7887 -CAfile ana/ca.pem {identity}"
        ))
    };
    let as_ana = s_client("-cert ana/cert.pem -key ana/key.pem");
    assert_contains(&as_ana.success(), "<loadavg");
    assert_contains(&s_client("").failure(1), "certificate required");

    // A node's certificate does not open the other nodes.
    let as_a_node = s_client("-cert n1/cert.pem -key n1/key.pem");
    assert_contains(&as_a_node.failure(1), "unsupported certificate");
}

fn check_curl(head: &TestHost) {
    let curl = "curl -sS --cacert ana/ca.pem";
    let curl_as_ana = format!("{curl} --cert ana/cert.pem --key ana/key.pem");

    let metrics = head.shell(&format!("{curl_as_ana} https://n1:7887/metrics"));
    assert_contains(&metrics.success(), "rollcall_ready 1");
    let targets = head.shell(&format!("{curl_as_ana} https://head:7888/v1/targets"));
    assert_contains(&targets.success(), r#""__scheme__":"https""#);
    let anonymous = head.shell(&format!("{curl} https://head:7888/v1/nodes"));
    assert_contains(&anonymous.stderr, "certificate required");
}

fn add_ipv6_address(host: &TestHost, interface: &str, address: &str) {
    let script = format!("ip addr add {address}/64 dev {interface} nodad");
    host.shell(&script).success();
}

#[test]
fn the_allow_list_holds_for_text_and_http_from_other_machines_over_ipv4_and_ipv6() {
    let network = TestNetwork::new(2);
    let head = &network.head;
    let node = &network.hosts[0];
    let stranger = &network.hosts[1];
    add_ipv6_address(head, "lan", "2001:db8::10");
    add_ipv6_address(node, "eth0", "2001:db8::11");
    add_ipv6_address(stranger, "eth0", "2001:db8::12");
    let allow_head = "--allow 192.0.2.10,2001:db8::10";
    start_daemon(node, &format!("-d 7887 --no-benchmarks {allow_head}"));

    for (address, url_host) in [("n1", "n1"), ("2001:db8::11", "[2001:db8::11]")] {
        let ask_both_ways = format!(
            r"printf 'send loadavg\nquit\n' | nc {address} 7887
              curl -s -H 'Host: n1.example' 'http://{url_host}:7887/xml'"
        );
        let served = head.shell(&ask_both_ways).success();
        assert_eq!(served.matches("<loadavg").count(), 2);

        let refused = stranger.shell(&ask_both_ways).success();
        assert_eq!(refused.matches("not in the daemon's allow list").count(), 2);
        assert!(!refused.contains("<loadavg"), "{refused}");
    }
}

#[test]
fn started_as_root_it_becomes_an_ordinary_user_after_taking_its_port() {
    let network = TestNetwork::new(0);
    let head = &network.head;
    let config = "
        state_dir = '/run/state'

        [[plugin]]
        name = 'who'
        kind = 'benchmark'
        command = ['true']

        [[plugin]]
        name = 'id'
        kind = 'check'
        command = ['sh', '-c', 'echo $(id -u) $(id -G) $USER']";
    network.write("config", config);
    let flags = ["--config", "config", "-d", "80"];
    let daemon = Running::start(head.command(ROLLCALLD).args(flags));
    wait_until("the check", || {
        let xml = head.shell("curl -s localhost/xml").stdout;
        xml.contains("\"65534 65534 nobody\"")
    });
    assert_contains(&daemon.stderr(), "running as the user nobody");

    let show_privileges = "
        grep -E '^(Uid|Gid|CapPrm)' /proc/$(pgrep -ox rollcalld)/status | xargs
        stat -c %U /run/state";
    assert_eq!(
        head.shell(show_privileges).success(),
        "Uid: 65534 65534 65534 65534 Gid: 65534 65534 65534 65534 CapPrm: 0000000000000000\n\
         nobody\n"
    );

    let unknown_user = head.shell(&format!("'{ROLLCALLD}' --user nosuch"));
    assert_contains(&unknown_user.failure(2), "no user 'nosuch'");
}

#[test]
fn a_config_of_another_user_or_of_a_shared_group_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    // Makes an empty config `c`, changes it with these commands, and has the daemon check it.
    let check_after = |changes: &[&str]| {
        let changes = changes.join("\n");
        let script = format!(
            "rm -f c
             touch c
             {changes}
             {ROLLCALLD} --check-config --config c"
        );
        shell_in(&directory, &script)
    };
    check_after(&["chmod 664 c"]).success();
    check_after(&["chgrp users c"]).success();

    let shared = check_after(&["chgrp users c", "chmod 664 c"]);
    assert_contains(&shared.failure(2), "through its group");
    let foreign_fifo = check_after(&["rm c", "mkfifo c", "chown nobody c"]);
    assert_contains(&foreign_fifo.failure(2), "belongs to another user (65534)");
    let foreign_file = check_after(&["chown nobody c"]);
    assert_contains(&foreign_file.failure(2), "belongs to another user (65534)");
}
