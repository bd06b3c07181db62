//! The manual's certificates with other programs, clients on other machines, and a start as root.

use std::process::Command;

use rollcall_testbed::{Running, TestNetwork, finish, wait_until};

use crate::{ROLLCALL, ROLLCALLD, in_project};

#[test]
fn the_manuals_certificates_work_with_rollcall_openssl_and_curl() {
    let network = TestNetwork::new(1);
    let (head, node) = (&network.head, &network.hosts[0]);
    let manual = std::fs::read_to_string(in_project("docs/security.md")).unwrap();
    head.shell(
        manual
            .split("```sh\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    )
    .success();
    let flags = [
        "-d",
        "7887",
        "--no-benchmarks",
        "--user",
        "root",
        "--tls",
        "n1",
    ];
    node.start(node.command(ROLLCALLD).args(flags), "listening on");
    head.start(
        head.command(ROLLCALL).args([
            "serve", "-w", "tls://n1", "--listen", "0.0.0.0", "--tls", "head",
        ]),
        "listening on",
    );

    // As the user that it would become.
    let checked = node.shell(&format!("{ROLLCALLD} --check-config --tls n1"));
    assert!(checked.failure(2).contains("ca.pem: Permission denied"));
    let checked = node.shell(&format!("{ROLLCALLD} --check-config --user root --tls ana"));
    assert!(checked.failure(2).contains("see its extendedKeyUsage"));

    let status = |flags| {
        head.shell(&format!("ROLLCALL_TLS=ana {ROLLCALL} status {flags}"))
            .success()
    };
    assert!(status("-w tls://n1").contains("1 up"));
    wait_until("the service's node", || {
        status("--from https://head").contains("1 up")
    });
    let s_client = |shown| {
        head.shell(&format!("printf 'send loadavg\\nquit\\n' | openssl s_client -quiet -verify_return_error -verify_hostname n1 -connect n1:7887 -CAfile ana/ca.pem {shown}"))
    };
    assert!(
        s_client("-cert ana/cert.pem -key ana/key.pem")
            .success()
            .contains("<loadavg")
    );
    assert!(s_client("").failure(1).contains("certificate required"));
    // A node's certificate is no key to the other nodes.
    assert!(
        s_client("-cert n1/cert.pem -key n1/key.pem")
            .failure(1)
            .contains("unsupported certificate")
    );
    let curl = |shown, url| {
        head.shell(&format!(
            "curl -sS --cacert ana/ca.pem {shown} https://{url}"
        ))
    };
    let ana = "--cert ana/cert.pem --key ana/key.pem";
    assert!(
        curl(ana, "n1:7887/metrics")
            .success()
            .contains("rollcall_ready 1")
    );
    assert!(
        curl(ana, "head:7888/v1/targets")
            .success()
            .contains("\"__scheme__\":\"https\"")
    );
    assert!(
        curl("", "head:7888/v1/nodes")
            .stderr
            .contains("certificate required")
    );
}

#[test]
fn the_allow_list_holds_for_text_and_http_from_other_machines_over_ipv4_and_ipv6() {
    let network = TestNetwork::new(2);
    let [node, stranger] = &network.hosts[..] else {
        unreachable!()
    };
    for (host, link, last) in [
        (&network.head, "lan", 10),
        (node, "eth0", 11),
        (stranger, "eth0", 12),
    ] {
        host.shell(&format!("ip addr add 2001:db8::{last}/64 dev {link} nodad"))
            .success();
    }
    let flags = [
        "-d",
        "7887",
        "--no-benchmarks",
        "--allow",
        "192.0.2.10,2001:db8::10",
    ];
    node.start(node.command(ROLLCALLD).args(flags), "listening on");
    for (address, url) in [("n1", "n1"), ("2001:db8::11", "[2001:db8::11]")] {
        let script = format!(
            "printf 'send loadavg\\nquit\\n' | nc {address} 7887; curl -s -H 'Host: n1.example' 'http://{url}:7887/xml'"
        );
        assert_eq!(
            network
                .head
                .shell(&script)
                .success()
                .matches("<loadavg")
                .count(),
            2
        );
        let refused = stranger.shell(&script).success();
        assert!(
            refused.matches("not in the daemon's allow list").count() == 2
                && !refused.contains("<loadavg")
        );
    }
}

#[test]
fn started_as_root_it_becomes_an_ordinary_user_after_taking_its_port() {
    let network = TestNetwork::new(0);
    let head = &network.head;
    let config = "state_dir = '/run/state'\n[[plugin]]\nname = 'who'\nkind = 'benchmark'\ncommand = ['true']\n\
                  [[plugin]]\nname = 'id'\nkind = 'check'\ncommand = ['sh', '-c', 'echo $(id -u) $(id -G) $USER']";
    std::fs::write(network.directory().join("config"), config).unwrap();
    let daemon = Running::start(
        head.command(ROLLCALLD)
            .args(["--config", "config", "-d", "80"]),
    );
    wait_until("the check", || {
        head.shell("curl -s localhost/xml")
            .stdout
            .contains("\"65534 65534 nobody\"")
    });
    assert!(daemon.stderr().contains("running as the user nobody"));
    let status = head
        .shell(
            "grep -E '^(Uid|Gid|CapPrm)' /proc/$(pgrep -ox rollcalld)/status | xargs; stat -c %U /run/state",
        )
        .success();
    assert_eq!(
        status,
        "Uid: 65534 65534 65534 65534 Gid: 65534 65534 65534 65534 CapPrm: 0000000000000000\nnobody\n"
    );
    assert!(
        finish(head.command(ROLLCALLD).args(["--user", "nosuch"]))
            .failure(2)
            .contains("no user 'nosuch'")
    );
}

#[test]
fn a_config_of_another_user_or_of_a_shared_group_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let check = |change: &str| {
        let script = format!("rm -f c; touch c; {change}; {ROLLCALLD} --check-config --config c");
        finish(
            Command::new("sh")
                .args(["-ec", &script])
                .current_dir(&directory),
        )
    };
    check("chmod 664 c").success();
    check("chgrp users c").success();
    assert!(
        check("chgrp users c; chmod 664 c")
            .failure(2)
            .contains("through its group")
    );
    assert!(
        check("rm c; mkfifo c; chown nobody c")
            .failure(2)
            .contains("belongs to another user (65534)")
    );
    assert!(
        check("chown nobody c")
            .failure(2)
            .contains("belongs to another user (65534)")
    );
}
