//! Who gets what from a daemon, and which files it trusts.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rollcall_schemas::Sections;
use rollcall_testbed::{Authority, Daemon, Machine, Peer, SIGHUP, finish, wait_until};

use crate::fixtures::daemon::{
    CONFIG, ROLLCALLD, daemon_on, rollcalld, rollcalld_under, rollcalld_with_config, whole_reply,
    xml_once,
};
use crate::fixtures::text::{assert_contains, assert_lacks, assert_starts_with, parse_json};

/// An HTTP request whose body holds commands, as a hostile page would send it.
fn request_with_host(method: &str, host: &str) -> String {
    format!("{method} /xml HTTP/1.1\r\nHost: {host}\r\n\r\nsendall\nquit\n")
}

#[test]
fn a_page_cannot_read_it_under_another_sites_name() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "name = 'n7'\nserver_names = 'n7.example.org'");
    let daemon = daemon_on(&machine);

    let own_names = [
        "localhost:7887",
        "127.0.0.1",
        "[::1]:7887",
        "N7",
        "n7.example.org.:1",
    ];
    for host in own_names {
        let reply = whole_reply(&daemon, &request_with_host("GET", host));
        assert!(reply.contains("<status"), "{host}");
    }

    let foreign_names = [
        "evil.example",
        "localhost.evil.example:7887",
        "127.0.0.1.evil.example",
        "n7.evil.example",
        "",
    ];
    for host in foreign_names {
        for method in ["GET", "POST", "task"] {
            let reply = whole_reply(&daemon, &request_with_host(method, host));
            assert_starts_with(&reply, "HTTP/1.1 403");
            assert_lacks(&reply, "<xmlsysd");
        }
    }
}

fn connect_over_ipv4(daemon: &Daemon) -> Peer {
    Peer::new(TcpStream::connect((Ipv4Addr::LOCALHOST, daemon.address.port())).unwrap())
}

#[test]
fn the_allow_list_holds_for_text_and_http_also_on_mapped_addresses() {
    let cases = [
        ("127.0.0.0/8", true),
        ("::ffff:127.0.0.1", true),
        ("::1", false),
        ("127.0.0.2", false),
    ];
    for (allow, admits) in cases {
        // An IPv6 socket sees its IPv4 clients as mapped.
        let flags = ["--listen", "[::ffff:127.0.0.1]:0", "--allow", allow];
        let daemon = Daemon::start_as_given(rollcalld().args(flags));

        let document = connect_over_ipv4(&daemon).send("send time\n").document();
        assert_eq!(document.error.is_none(), admits, "{allow}");

        let reply = connect_over_ipv4(&daemon)
            .send("GET /json HTTP/1.0\r\n\r\n")
            .rest();
        assert_eq!(reply.contains("\"status\""), admits, "{allow}");
    }
}

#[test]
fn any_section_can_be_withheld_from_every_way_of_asking() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "withhold = 'all'\nopen = 'pids'");
    let daemon = daemon_on(&machine);

    let by_command = daemon.connect().send("sendall\n").reply();
    let (_, by_http) = daemon.get("/xml?sections=all");
    let by_flag = xml_once(rollcalld_under(machine.root()));
    for xml in [by_command, by_http, by_flag] {
        let withheld = xml.matches("code=\"withheld\"").count();
        assert_eq!(withheld, Sections::ALL.iter().count(), "{xml}");
        // Only the XML declaration and the root have any other attribute.
        let facts = xml
            .lines()
            .filter(|line| line.contains('=') && !line.contains("withheld"));
        assert_eq!(facts.count(), 2, "{xml}");
    }

    let (_, metrics) = daemon.get("/metrics");
    for line in metrics.lines() {
        let tells_nothing = line.contains("_source_unavailable") || line.contains("_build_info");
        assert!(tells_nothing, "{line}");
    }

    machine.write(CONFIG, "withhold = ['Meminfo']");
    let (_, body) = daemon_on(&machine).get("/json");
    let reply = parse_json(&body);
    assert_contains(&reply["proc"]["meminfo"].to_string(), "withheld");
    assert_eq!(reply["status"]["ready"], true);
}

fn chmod(machine: &Machine, path: &str, mode: u32) {
    fs::set_permissions(machine.root().join(path), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_config_or_plugin_that_others_can_write_is_refused() {
    let machine = Machine::new(1);
    machine.write("bin/check", "#!/bin/sh\n");
    chmod(&machine, "bin/check", 0o755);
    let config = "[[plugin]]\nname = 'c'\nkind = 'check'\ncommand = ['bin/check']\nevery = '100ms'";
    let daemon = Daemon::start(&mut rollcalld_with_config(&machine, config));
    wait_until("the check", || daemon.get("/healthz").0 == 200);

    for path in ["config", "bin", "bin/check"] {
        let mut second_daemon = rollcalld_with_config(&machine, config);
        chmod(&machine, path, 0o757);
        let message = finish(second_daemon.arg("--check-config")).failure(2);
        assert_contains(&message, "other users can write");
        assert_contains(&message, &format!("{path}; chmod"));
        chmod(&machine, path, 0o755);
    }

    // The daemon that is running checks the program again before each run.
    chmod(&machine, "bin/check", 0o757);
    wait_until("the refusal", || {
        let (_, reason) = daemon.get("/healthz");
        reason.contains("other users can write")
    });
}

#[test]
fn a_pipe_a_folder_or_a_gpu_tool_that_others_can_write_is_refused_too() {
    let machine = Machine::new(1);
    // In each script, $0 is the daemon.
    let open_pipe = "mkfifo -m 666 pipe
        $0 --check-config --config pipe";
    let open_folder = "mkdir -m 1777 open
        echo \"plugin_dir = '$PWD/open'\" | $0 --check-config --config /dev/stdin";
    let open_gpu_tool = "mkdir bin; echo '#!/bin/sh' >bin/nvidia-smi; chmod 777 bin/*
        PATH=$PWD/bin $0 --once";
    for script in [open_pipe, open_folder, open_gpu_tool] {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script, ROLLCALLD])
            .current_dir(machine.root());
        let finished = finish(&mut shell);
        assert_contains(&format!("{finished:?}"), "other users can write");
    }
}

#[test]
fn a_reload_holds_for_http_that_is_connected_and_never_opens_more_than_the_config_says() {
    let machine = Machine::new(1);
    let daemon = Daemon::start(rollcalld_with_config(&machine, "allow = '127.0.0.1'").arg("-v"));
    let mut early_client = daemon.connect();
    daemon.wait_for_log("has connected");

    machine.write("config", "allow = '192.0.2.1'");
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("the config is reloaded");
    let reply = early_client.send("GET /xml HTTP/1.0\r\n\r\n").rest();
    assert_contains(&reply, " 403 ");

    // Without its TLS, which needs a restart, this config would admit everyone in the clear.
    let certificates = Authority::new("ours").issue("n1");
    machine.write(
        "config",
        format!("allow = 'any'\ntls = {:?}", certificates.path()),
    );
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("to turn TLS on or off needs a restart; the old settings stay");
    let (code, _) = daemon.get("/xml");
    assert_eq!(code, 403);
}
