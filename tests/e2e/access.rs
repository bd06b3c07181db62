//! Who gets what from a daemon, and which files it trusts.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rollcall_schemas::Sections;
use rollcall_testbed::{Authority, Daemon, Machine, Peer, SIGHUP, finish, wait_until};

use crate::{CONFIG, daemon_on, json, rollcalld, with_config};

#[test]
fn a_page_cannot_read_it_under_another_sites_name() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "name = 'n7'\nserver_names = 'n7.example.org'");
    let daemon = daemon_on(&machine);
    let ask = |method, host: &str| {
        daemon
            .connect()
            .send(format!(
                "{method} /xml HTTP/1.1\r\nHost: {host}\r\n\r\nsendall\nquit\n"
            ))
            .rest()
    };
    for own in [
        "localhost:7887",
        "127.0.0.1",
        "[::1]:7887",
        "N7",
        "n7.example.org.:1",
    ] {
        assert!(ask("GET", own).contains("<status"), "{own}");
    }
    for foreign in [
        "evil.example",
        "localhost.evil.example:7887",
        "127.0.0.1.evil.example",
        "n7.evil.example",
        "",
    ] {
        for method in ["GET", "POST", "task"] {
            let answer = ask(method, foreign);
            assert!(
                answer.starts_with("HTTP/1.1 403") && !answer.contains("<xmlsysd"),
                "{answer}"
            );
        }
    }
}

#[test]
fn the_allow_list_holds_for_text_and_http_also_on_mapped_addresses() {
    // An IPv6 socket sees its IPv4 clients as mapped.
    for (allow, admits) in [
        ("127.0.0.0/8", true),
        ("::ffff:127.0.0.1", true),
        ("::1", false),
        ("127.0.0.2", false),
    ] {
        let daemon = Daemon::start_as_given(rollcalld().args([
            "--listen",
            "[::ffff:127.0.0.1]:0",
            "--allow",
            allow,
        ]));
        let connect = || {
            Peer::new(
                TcpStream::connect(SocketAddr::from(([127, 0, 0, 1], daemon.address.port())))
                    .unwrap(),
            )
        };
        assert_eq!(
            connect().send("send time\n").document().error.is_none(),
            admits,
            "{allow}"
        );
        assert_eq!(
            connect()
                .send("GET /json HTTP/1.0\r\n\r\n")
                .rest()
                .contains("\"status\""),
            admits,
            "{allow}"
        );
    }
}

#[test]
fn any_section_can_be_withheld_from_every_way_of_asking() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "withhold = 'all'\nopen = 'pids'");
    let daemon = daemon_on(&machine);
    let once = finish(rollcalld().arg("--once").arg("--root").arg(machine.root())).success();
    for xml in [
        daemon.connect().send("sendall\n").reply(),
        daemon.get("/xml?sections=all").1,
        once,
    ] {
        assert_eq!(
            xml.matches("code=\"withheld\"").count(),
            Sections::ALL.iter().count(),
            "{xml}"
        );
        let facts = xml
            .lines()
            .filter(|line| line.contains('=') && !line.contains("withheld"));
        assert_eq!(facts.count(), 2, "{xml}");
    }
    let metrics = daemon.get("/metrics").1;
    assert!(
        metrics
            .lines()
            .all(|line| line.contains("_source_unavailable") || line.contains("_build_info")),
        "{metrics}"
    );

    machine.write(CONFIG, "withhold = ['Meminfo']");
    let reply = json(&daemon_on(&machine).get("/json").1);
    assert!(
        reply["proc"]["meminfo"].to_string().contains("withheld")
            && reply["status"]["ready"] == true
    );
}

#[test]
fn a_config_or_plugin_that_others_can_write_is_refused() {
    let machine = Machine::new(1);
    let chmod = |path, mode| {
        std::fs::set_permissions(machine.root().join(path), PermissionsExt::from_mode(mode))
            .unwrap()
    };
    machine.write("bin/check", "#!/bin/sh\n");
    chmod("bin/check", 0o755);
    let config = "[[plugin]]\nname = 'c'\nkind = 'check'\ncommand = ['bin/check']\nevery = '100ms'";
    let daemon = Daemon::start(&mut with_config(&machine, config));
    wait_until("the check", || daemon.get("/healthz").0 == 200);
    for path in ["config", "bin", "bin/check"] {
        let mut second = with_config(&machine, config);
        chmod(path, 0o757);
        let message = finish(second.arg("--check-config")).failure(2);
        assert!(
            message.contains("other users can write")
                && message.contains(&format!("{path}; chmod")),
            "{message}"
        );
        chmod(path, 0o755);
    }
    chmod("bin/check", 0o757);
    wait_until("the refusal", || {
        daemon.get("/healthz").1.contains("other users can write")
    });
}

#[test]
fn a_pipe_a_folder_or_a_gpu_tool_that_others_can_write_is_refused_too() {
    let machine = Machine::new(1);
    let refusal = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .arg(rollcalld().get_program())
            .current_dir(machine.root());
        let finished = finish(&mut shell);
        assert!(
            format!("{finished:?}").contains("other users can write"),
            "{finished:?}"
        );
    };
    refusal("mkfifo -m 666 pipe; $0 --check-config --config pipe");
    refusal(
        "mkdir -m 1777 open; echo \"plugin_dir = '$PWD/open'\" | $0 --check-config --config /dev/stdin",
    );
    refusal(
        "mkdir bin; echo '#!/bin/sh' >bin/nvidia-smi; chmod 777 bin/*; PATH=$PWD/bin $0 --once",
    );
}

#[test]
fn a_reload_holds_for_http_that_is_connected_and_never_opens_more_than_the_config_says() {
    let (machine, certificates) = (Machine::new(1), Authority::new("ours").issue("n1"));
    let daemon = Daemon::start(with_config(&machine, "allow = '127.0.0.1'").arg("-v"));
    let mut early = daemon.connect();
    daemon.wait_for_log("has connected");
    machine.write("config", "allow = '192.0.2.1'");
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("the config is reloaded");
    assert!(
        early
            .send("GET /xml HTTP/1.0\r\n\r\n")
            .rest()
            .contains(" 403 ")
    );

    machine.write(
        "config",
        format!("allow = 'any'\ntls = {:?}", certificates.path()),
    );
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("to turn TLS on or off needs a restart; the old settings stay");
    assert_eq!(daemon.get("/xml").0, 403);
}
