//! The daemon's config, its signals, its log, and xmlsysd's flags.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;

use rollcall_testbed::{Daemon, Machine, Peer, SIGHUP, SIGTERM, finish, wait_until};

use crate::fixtures::client::nodes_of;
use crate::fixtures::daemon::{
    CONFIG, capability_of, daemon_on, rollcalld, rollcalld_under, status_of,
};
use crate::fixtures::text::{assert_contains, assert_ends_with, assert_starts_with};

/// The value of the daemon's one label.
fn rack(daemon: &Daemon) -> String {
    capability_of(daemon).labels[0].value.clone().unwrap()
}

#[test]
fn sighup_reloads_and_a_bad_file_keeps_the_old_settings() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "[labels]\nrack = 'a1'\n");
    let daemon = daemon_on(&machine);
    let first_revision = status_of(&daemon).revision;
    assert_eq!(rack(&daemon), "a1");

    machine.write(CONFIG, "[labels]\nrack = 'a2'\n");
    daemon.process.signal(SIGHUP);
    wait_until("the new label", || rack(&daemon) == "a2");
    assert_ne!(status_of(&daemon).revision, first_revision);

    machine.write(CONFIG, "\n[lables]\nrack = 'a3'\n");
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("line 2: unknown key 'lables'; did you mean 'labels'?");
    assert_eq!(rack(&daemon), "a2");
}

#[test]
fn a_new_allow_list_also_ends_a_watch() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut watcher = daemon.connect();
    watcher.send("off all\nwatch 0.1\n").reply();

    machine.write(CONFIG, "allow = '192.0.2.0/24'");
    daemon.process.signal(SIGHUP);
    assert_contains(&watcher.rest(), "code=\"denied\"");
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
        let message = finish(rollcalld_under(machine.root()).arg("--check-config")).failure(2);
        assert_contains(&message, hint);
    }

    let message = finish(rollcalld().args(["--config", "/no/such.toml"])).failure(2);
    assert_contains(&message, "/no/such.toml: No such");
}

#[test]
fn the_log_tells_each_change_once() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);

    machine.remove("proc/loadavg");
    let mut watcher = daemon.connect();
    watcher.send("off all\non loadavg\nwatch 0.1\n");
    for _ in 0..5 {
        watcher.reply();
    }

    machine.write("proc/loadavg", "1.00 1.00 1.00 1/1 1\n");
    wait_until("the file to be back", || {
        let proc = daemon.ask("send loadavg\n").proc.unwrap();
        proc.loadavg.unwrap().load1.is_some()
    });

    let log = daemon.process.stderr();
    assert_eq!(log.matches("loadavg is unavailable").count(), 1);
    assert_eq!(log.matches("loadavg is available again").count(), 1);
}

/// Waits until `rollcall status` shows the daemon's node in this state, for this reason.
#[track_caller]
fn await_state(daemon: &Daemon, state: &str, reason: Option<&str>) {
    wait_until(&format!("{state} for {reason:?}"), || {
        let node = &nodes_of(&daemon.address.to_string())[0];
        node["state"] == state && node["reason"].as_str() == reason
    });
}

#[test]
fn a_drain_file_or_nologin_closes_the_node_while_it_is_there() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let cases = [
        ("etc/rollcall/drain", "thesis run"),
        ("run/nologin", "nologin: thesis run"),
    ];
    for (path, reason) in cases {
        machine.write(path, "thesis run\r\n");
        await_state(&daemon, "drained", Some(reason));
        machine.remove(path);
        await_state(&daemon, "up", None);
    }

    // A link drains the node too, but the file that it leads to is not read out.
    let root = machine.root();
    symlink(root.join("proc/version"), root.join("etc/rollcall/drain")).unwrap();
    await_state(&daemon, "drained", Some("/etc/rollcall/drain exists"));
}

#[test]
fn a_desktop_is_not_ready_while_someone_is_at_it_if_the_config_says_so() {
    let machine = Machine::new(1);
    let session = "run/systemd/sessions/1";
    machine.write(session, "USER=ana\nCLASS=user\nSEAT=seat0\nTYPE=wayland\n");
    assert_eq!(status_of(&daemon_on(&machine)).obstacle(), None);

    machine.write(CONFIG, "console_idle = '10m'");
    let daemon = daemon_on(&machine);
    let obstacle = status_of(&daemon).obstacle().unwrap();
    assert_eq!(obstacle, "check console failed: someone is at the console");

    machine.remove(session);
    wait_until("the logout", || status_of(&daemon).obstacle().is_none());
}

#[test]
fn the_flags_of_xmlsysd_work_and_override_the_config() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "max_connections = 50\nlisten = '127.0.0.3:0'");
    let flags = ["-d", "0", "-n", "1", "-v"];
    let daemon = Daemon::start_as_given(rollcalld_under(machine.root()).args(flags));
    assert_eq!(daemon.address.ip().to_string(), "127.0.0.1");

    let mut first_client = daemon.connect();
    first_client.send("send time\n").reply();
    let refusal = daemon.ask("send time\n").error.unwrap();
    assert_eq!(refusal.code.unwrap(), "busy");
    daemon.wait_for_log("127.0.0.1 has connected");

    drop(first_client);
    wait_until("the place to be free", || {
        daemon.ask("send time\n").error.is_none()
    });
}

/// Starts a daemon as inetd does, with a client's socket for all three of its standard streams.
/// Gives all that the client gets, which must be framed documents alone.
fn replies_under_inetd(allow: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = Peer::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let (socket, _) = listener.accept().unwrap();
    let socket = OwnedFd::from(socket);
    let mut daemon = rollcalld()
        .args(["-i", "7887", "-v", "--allow", allow])
        .stdin(socket.try_clone().unwrap())
        .stdout(socket.try_clone().unwrap())
        .stderr(socket)
        .spawn()
        .unwrap();

    let replies = client.send("send time\nquit\n").stop_sending().rest();
    assert!(daemon.wait().unwrap().success());
    assert_starts_with(&replies, "Content-Length");
    assert_ends_with(&replies, "</xmlsysd>\n");
    replies
}

#[test]
fn under_inetd_the_allow_list_holds_and_no_log_reaches_the_client() {
    assert_contains(&replies_under_inetd("127.0.0.1"), "<time");
    assert_contains(&replies_under_inetd("192.0.2.0/24"), "code=\"denied\"");
}
