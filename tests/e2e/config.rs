//! The daemon's config, its signals, its log, and xmlsysd's flags.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use rollcall_testbed::{Daemon, Machine, Peer, SIGHUP, SIGTERM, finish, wait_until};

use crate::{CONFIG, daemon_on, json, patiently, rollcall, rollcalld};

fn rack(daemon: &Daemon) -> Option<String> {
    daemon
        .ask("send capability\n")
        .capability
        .unwrap()
        .labels
        .first()?
        .value
        .clone()
}

#[test]
fn sighup_reloads_and_a_bad_file_keeps_the_old_settings() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "[labels]\nrack = 'a1'\n");
    let daemon = daemon_on(&machine);
    let revision = || daemon.ask("send status\n").status.unwrap().revision;
    let first = revision();
    assert_eq!(rack(&daemon).unwrap(), "a1");

    machine.write(CONFIG, "[labels]\nrack = 'a2'\n");
    daemon.process.signal(SIGHUP);
    wait_until("the new label", || rack(&daemon).unwrap() == "a2");
    assert_ne!(revision(), first);

    machine.write(CONFIG, "\n[lables]\nrack = 'a3'\n");
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("line 2: unknown key 'lables'; did you mean 'labels'?");
    assert_eq!(rack(&daemon).unwrap(), "a2");
}

#[test]
fn a_new_allow_list_also_ends_a_watch() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut watcher = daemon.connect();
    watcher.send("off all\nwatch 0.1\n").reply();
    machine.write(CONFIG, "allow = '192.0.2.0/24'");
    daemon.process.signal(SIGHUP);
    assert!(watcher.rest().contains("code=\"denied\""));
}

#[test]
fn sigterm_ends_it_cleanly_even_with_a_read_that_hangs() {
    let machine = Machine::new(1);
    machine.block("proc/loadavg");
    let mut daemon = daemon_on(&machine);
    let mut client = daemon.connect();
    client.send("send loadavg\n").reply();
    daemon.process.signal(SIGTERM);
    daemon.process.finish().success();
}

#[test]
fn check_config_passes_the_example_and_names_what_is_wrong() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../daemon/rollcalld.toml");
    finish(rollcalld().args(["--check-config", "--config", example])).success();
    let machine = Machine::new(1);
    let cases = [
        ("listen = '192.0.2.1:7887'", "needs an allow list"),
        (
            "\n\nalow = []",
            "rollcalld.toml: line 3: unknown key 'alow'; did you mean 'allow'?",
        ),
        (
            "[labels]\nconsole_idle = '1m'",
            "line 2: the key 'console_idle' belongs above the first table",
        ),
        ("version = 2", "reads version 1"),
    ];
    for (config, hint) in cases {
        machine.write(CONFIG, config);
        let message = finish(
            rollcalld()
                .arg("--check-config")
                .arg("--root")
                .arg(machine.root()),
        )
        .failure(2);
        assert!(message.contains(hint), "{message}");
    }
    assert!(
        finish(rollcalld().args(["--config", "/no/such.toml"]))
            .failure(2)
            .contains("/no/such.toml: No such")
    );
}

#[test]
fn the_log_tells_each_change_once() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let has_load = || {
        daemon
            .ask("send loadavg\n")
            .proc
            .unwrap()
            .loadavg
            .unwrap()
            .load1
            .is_some()
    };
    machine.remove("proc/loadavg");
    let mut watcher = daemon.connect();
    watcher.send("off all\non loadavg\nwatch 0.1\n");
    (0..5).for_each(|_| _ = watcher.reply());
    machine.write("proc/loadavg", "1.00 1.00 1.00 1/1 1\n");
    wait_until("the file to be back", has_load);
    let log = daemon.process.stderr();
    assert_eq!(
        ["loadavg is unavailable", "loadavg is available again"]
            .map(|line| log.matches(line).count()),
        [1, 1]
    );
}

#[test]
fn a_drain_file_or_nologin_closes_the_node_while_it_is_there() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let address = daemon.address.to_string();
    let shows = |state: &str, reason: Option<&str>| {
        let node = &json(
            &rollcall(&[&["status", "--format=json"], &patiently(&address)[..]].concat()).success(),
        )["nodes"][0];
        node["state"] == state && node["reason"].as_str() == reason
    };
    for (path, reason) in [
        ("etc/rollcall/drain", "thesis run"),
        ("run/nologin", "nologin: thesis run"),
    ] {
        machine.write(path, "thesis run\r\n");
        wait_until("the drain", || shows("drained", Some(reason)));
        machine.remove(path);
        wait_until("the node to return", || shows("up", None));
    }
    std::os::unix::fs::symlink(
        machine.root().join("proc/version"),
        machine.root().join("etc/rollcall/drain"),
    )
    .unwrap();
    wait_until("a link to drain, unread", || {
        shows("drained", Some("/etc/rollcall/drain exists"))
    });
}

#[test]
fn a_desktop_is_not_ready_while_someone_is_at_it_if_the_config_says_so() {
    let machine = Machine::new(1);
    machine.write(
        "run/systemd/sessions/1",
        "USER=ana\nCLASS=user\nSEAT=seat0\nTYPE=wayland\n",
    );
    let obstacle = |daemon: &Daemon| daemon.ask("send status\n").status.unwrap().obstacle();
    assert_eq!(obstacle(&daemon_on(&machine)), None);
    machine.write(CONFIG, "console_idle = '10m'");
    let daemon = daemon_on(&machine);
    assert_eq!(
        obstacle(&daemon).unwrap(),
        "check console failed: someone is at the console"
    );
    machine.remove("run/systemd/sessions/1");
    wait_until("the logout", || obstacle(&daemon).is_none());
}

#[test]
fn the_flags_of_xmlsysd_work_and_override_the_config() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "max_connections = 50\nlisten = '127.0.0.3:0'");
    let daemon = Daemon::start_as_given(
        rollcalld()
            .args(["-d", "0", "-n", "1", "-v", "--root"])
            .arg(machine.root()),
    );
    assert_eq!(daemon.address.ip().to_string(), "127.0.0.1");
    let mut first = daemon.connect();
    first.send("send time\n").reply();
    assert_eq!(
        daemon.ask("send time\n").error.unwrap().code.unwrap(),
        "busy"
    );
    daemon.wait_for_log("127.0.0.1 has connected");
    drop(first);
    wait_until("the place to be free", || {
        daemon.ask("send time\n").error.is_none()
    });
}

#[test]
fn under_inetd_the_allow_list_holds_and_no_log_reaches_the_client() {
    let conversation = |allow: &str| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = Peer::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let socket = OwnedFd::from(listener.accept().unwrap().0);
        let [input, output, log] = [(); 3].map(|()| socket.try_clone().unwrap());
        let mut daemon = rollcalld()
            .args(["-i", "7887", "-v", "--allow", allow])
            .stdin(input)
            .stdout(output)
            .stderr(log)
            .spawn()
            .unwrap();
        drop(socket);
        let replies = client.send("send time\nquit\n").stop_sending().rest();
        assert!(
            daemon.wait().unwrap().success()
                && replies.starts_with("Content-Length")
                && replies.ends_with("</xmlsysd>\n")
        );
        replies
    };
    assert!(conversation("127.0.0.1").contains("<time"));
    assert!(conversation("192.0.2.0/24").contains("code=\"denied\""));
}
