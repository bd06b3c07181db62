//! The daemon under clients that are many, slow or silent.

use std::process::Command;

use rollcall_testbed::{Daemon, Machine, raise_descriptor_limit};

use crate::fixtures::daemon::{CONFIG, ROLLCALLD, ask_on_many_connections, daemon_on, rollcalld};
use crate::fixtures::text::assert_contains;

#[test]
fn a_thousand_clients_at_once_are_all_served() {
    raise_descriptor_limit();
    let daemon = Daemon::start(&mut rollcalld());
    let mut clients = ask_on_many_connections(&daemon, 1000, "send status\n");
    for client in &mut clients {
        assert!(client.document().status.is_some());
    }
}

#[test]
fn clients_that_never_read_block_nobody() {
    let daemon = Daemon::start(&mut rollcalld());
    let _never_read = ask_on_many_connections(&daemon, 20, &"send proc\n".repeat(800));
    for _ in 0..20 {
        assert!(daemon.ask("send status\n").status.is_some());
    }
}

#[test]
fn an_idle_client_is_closed_and_a_watcher_is_not() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "idle_timeout = '300ms'");
    let daemon = daemon_on(&machine);
    let mut watcher = daemon.connect();
    watcher.send("off all\nwatch 0.5\n");

    let to_the_idle_client = daemon.connect().rest();
    assert_contains(
        &to_the_idle_client,
        "<error code=\"idle\">closed after 0.3 s",
    );
    for _ in 0..3 {
        assert_eq!(watcher.document().error, None);
    }
}

#[test]
fn with_too_few_descriptors_clients_wait_their_turn() {
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 48; exec \"$0\" \"$@\""]);
    let daemon = Daemon::start(limited.args([ROLLCALLD, "--no-benchmarks"]));

    // Each client is dropped once it has its answer, which makes room for the next.
    for mut client in ask_on_many_connections(&daemon, 200, "send status uptime\n") {
        assert!(client.document().proc.is_some());
    }
    let log = daemon.process.stderr();
    assert!(log.lines().count() < 40, "{log}");
}
