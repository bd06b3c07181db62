//! The daemon under clients that are many, slow or silent.

use std::process::Command;

use rollcall_testbed::{Daemon, Machine, raise_descriptor_limit};

use crate::{CONFIG, daemon_on, rollcalld};

#[test]
fn a_thousand_clients_at_once_are_all_served() {
    raise_descriptor_limit();
    let daemon = Daemon::start(&mut rollcalld());
    let mut clients: Vec<_> = (0..1000).map(|_| daemon.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| _ = client.send("send status\n"));
    assert!(
        clients
            .iter_mut()
            .all(|client| client.document().status.is_some())
    );
}

#[test]
fn clients_that_never_read_block_nobody() {
    let daemon = Daemon::start(&mut rollcalld());
    let mut deaf: Vec<_> = (0..20).map(|_| daemon.connect()).collect();
    deaf.iter_mut()
        .for_each(|client| _ = client.send("send proc\n".repeat(800)));
    (0..20).for_each(|_| assert!(daemon.ask("send status\n").status.is_some()));
}

#[test]
fn an_idle_client_is_closed_and_a_watcher_is_not() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "idle_timeout = '300ms'");
    let daemon = daemon_on(&machine);
    let mut watcher = daemon.connect();
    watcher.send("off all\nwatch 0.5\n");
    assert!(
        daemon
            .connect()
            .rest()
            .contains("<error code=\"idle\">closed after 0.3 s")
    );
    (0..3).for_each(|_| assert_eq!(watcher.document().error, None));
}

#[test]
fn with_too_few_descriptors_clients_wait_their_turn() {
    let mut scarce = Command::new("sh");
    scarce.args([
        "-c",
        "ulimit -n 48; exec \"$0\" \"$@\"",
        env!("CARGO_BIN_EXE_rollcalld"),
        "--no-benchmarks",
    ]);
    let daemon = Daemon::start(&mut scarce);
    let mut clients: Vec<_> = (0..200).map(|_| daemon.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| _ = client.send("send status uptime\n"));
    assert!(
        clients
            .into_iter()
            .all(|mut client| client.document().proc.is_some())
    );
    assert!(
        daemon.process.stderr().lines().count() < 40,
        "{}",
        daemon.process.stderr()
    );
}
