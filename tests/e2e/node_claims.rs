//! What a daemon says of the claims on its node, and how it makes way for them.
//!
//! All tests on this machine see these claims, which therefore hold nothing that exists.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread::sleep;
use std::time::Duration;

use rollcall_schemas::model::{Availability, NodeClaim, Unavailable, UnavailableCode};
use rollcall_testbed::{Daemon, Machine, is_alive, wait_for, wait_until};

use crate::fixtures::client::nodes_of;
use crate::fixtures::daemon::{
    availability_of, daemon_on, plugin_table, rollcalld, rollcalld_with_config,
};
use crate::fixtures::text::{assert_contains, assert_lacks, assert_starts_with, string};

const TABLE: &str = "proc/net/unix";
/// Clients share a reading of the claims for 2 ms, and the rest of a sample for 100 ms.
const LONGER_THAN_CLAIMS_ARE_SHARED: Duration = Duration::from_millis(3);

/// A claim of a GPU that no machine has. It ends when this is dropped.
struct TestClaim {
    id: String,
    socket_name: String,
    _socket: UnixListener,
}

impl TestClaim {
    fn new() -> Self {
        Self::with_fields("name=solver&gpu=GPU-none")
    }

    fn with_fields(fields: &str) -> Self {
        let id = format!("{:016x}", fastrand::u64(..));
        let socket_name = format!("rollcall/1/{id}/{fields}");
        let address = SocketAddr::from_abstract_name(&socket_name).unwrap();
        Self {
            id,
            socket_name,
            _socket: UnixListener::bind_addr(&address).unwrap(),
        }
    }

    /// Makes this the one claim in the table of `machine`.
    fn list_on(&self, machine: &Machine) {
        let columns = "0000000000000000: 00000002 00000000 00010000 0001 01  4711";
        machine.write(TABLE, format!("{columns} @{}\n", self.socket_name));
    }
}

fn find<'a>(availability: &'a Availability, id: &str) -> Option<&'a NodeClaim> {
    let mut claims = availability.claims.iter();
    claims.find(|claim| claim.id.as_deref() == Some(id))
}

fn gap_in_claims(availability: &Availability) -> Option<Unavailable> {
    let mut gaps = availability.unavailable.iter();
    gaps.find(|gap| gap.source.as_deref() == Some("claims"))
        .cloned()
}

/// A machine on which this process's user is called ana.
fn machine_of_ana() -> Machine {
    let machine = Machine::new(1);
    let uid = nix::unistd::geteuid();
    machine.write("etc/passwd", format!("ana:x:{uid}:1::/:\n"));
    machine
}

#[test]
fn this_machines_claims_come_and_go_and_an_undecided_one_is_left_out() {
    let daemon = Daemon::start(&mut rollcalld());
    let undecided = TestClaim::with_fields("undecided=1");
    let claim = TestClaim::new();
    let id = claim.id.clone();

    let availability = availability_of(&daemon);
    assert!(availability.claims_age_ms.is_some());
    assert_eq!(find(&availability, &undecided.id), None);
    let reported = find(&availability, &id).unwrap();
    assert_eq!(reported.name.as_deref(), Some("solver"));
    assert_eq!(reported.gpus, Some("GPU-none".into()));

    drop(claim);
    wait_until("the claim to go", || {
        find(&availability_of(&daemon), &id).is_none()
    });
}

#[test]
fn claims_are_fresher_than_the_sample_also_in_a_reply_that_clients_share() {
    let machine = Machine::new(1);
    for pid in 1..500 {
        machine.add_process(pid, 0, "makes the reply large");
    }
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    for _ in 0..10 {
        let claim = TestClaim::new();
        claim.list_on(&machine);
        sleep(LONGER_THAN_CLAIMS_ARE_SHARED);
        let reply = peer.send("send availability pids\n").reply();
        assert!(reply.len() > 32 << 10);
        assert_contains(&reply, &claim.id);
    }
}

#[test]
fn claims_are_read_after_the_slowest_source() {
    let machine = Machine::new(1);
    machine.write(TABLE, "");
    let daemon = daemon_on(&machine);
    availability_of(&daemon);
    machine.block(TABLE);
    machine.block("proc/version");
    sleep(LONGER_THAN_CLAIMS_ARE_SHARED);
    let mut peer = daemon.connect();
    peer.send("send availability version\n");

    machine.unblock(TABLE, "");
    let claim = TestClaim::new();
    claim.list_on(&machine);
    sleep(LONGER_THAN_CLAIMS_ARE_SHARED);
    machine.unblock("proc/version", "Linux version 6\n");
    assert_contains(&peer.reply(), &claim.id);
}

#[test]
fn who_and_what_go_only_to_clients_that_may_see_processes() {
    let machine = machine_of_ana();
    let claim = TestClaim::new();
    claim.list_on(&machine);

    let open = daemon_on(&machine);
    wait_until("the user's name", || {
        availability_of(&open).claims[0].user.as_deref() == Some("ana")
    });

    let closed = Daemon::start(&mut rollcalld_with_config(&machine, "withhold = 'pids'"));
    for path in ["/xml", "/json"] {
        let (_, reply) = closed.get(&format!("{path}?sections=availability"));
        assert_contains(&reply, "GPU-none");
        assert_lacks(&reply, "solver");
        assert_lacks(&reply, "user");
    }
    assert_contains(&closed.get("/metrics").1, "\nrollcall_claims 1\n");
}

#[test]
fn a_look_up_that_hangs_leaves_the_users_number() {
    let machine = Machine::new(1);
    machine.block("etc/passwd");
    let claim = TestClaim::new();
    claim.list_on(&machine);

    let availability = availability_of(&daemon_on(&machine));
    let uid = nix::unistd::geteuid();
    assert_eq!(availability.claims[0].user, Some(uid.to_string()));
}

#[test]
fn a_root_without_a_table_says_nothing_and_one_that_cannot_be_read_closes_the_node() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let availability = availability_of(&daemon);
    assert_eq!(availability.claims_age_ms, None);
    assert_eq!(gap_in_claims(&availability), None);
    assert_lacks(&daemon.get("/metrics").1, "claim");

    machine.write(&format!("{TABLE}/makes-it-a-directory"), "");
    let gap = wait_for("the gap", || gap_in_claims(&availability_of(&daemon)));
    assert_eq!(gap.code, Some(UnavailableCode::Failed));
    let node = &nodes_of(&daemon.address.to_string())[0];
    assert_eq!(node["state"], "unready");
    assert_starts_with(string(&node["reason"]), "claims: /proc/net/unix: Is a dir");
}

#[test]
fn a_benchmark_yields_to_a_claim_without_load_and_does_not_start_beside_one() {
    let machine = Machine::new(1);
    let script = "echo $$ >> pids; exec sleep 600";
    let config = plugin_table("b", "benchmark", script, "every = '100ms'");
    let mut command = rollcalld_with_config(&machine, &config);
    let daemon = Daemon::start(command.args(["--state-dir", "state", "-v", "1"]));
    wait_until("the benchmark", || machine.read("pids").ends_with('\n'));
    let pid = machine.read("pids");

    let claim = TestClaim::new();
    claim.list_on(&machine);
    wait_until("the benchmark to yield", || !is_alive(pid.trim()));
    wait_until("another try", || {
        let log = daemon.process.stderr();
        log.matches("waits for an idle node").count() >= 2
    });
    assert_eq!(machine.read("pids").lines().count(), 1);

    drop(claim);
    wait_until("the next run", || machine.read("pids").lines().count() == 2);
}
