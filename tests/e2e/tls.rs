//! Mutual TLS, for daemons and for the service. Each party has a directory of certificates.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rollcall_testbed::{
    Authority, Daemon, Finished, Peer, SIGHUP, Served, finish, raise_descriptor_limit, wait_until,
};
use tempfile::TempDir;

use crate::fixtures::client::{LONG_TIMEOUT, rollcall_command};
use crate::fixtures::daemon::{ROLLCALLD, rollcalld};
use crate::fixtures::text::{
    assert_contains, assert_ends_with, assert_lacks, assert_starts_with, parse_json, string,
};

/// The name that a server's certificate must have here.
const LOOPBACK: &str = "127.0.0.1";

const UP_IN_JSON: &str = r#""state": "up""#;

fn start_daemon(certificates: &TempDir, flags: &[&str]) -> Daemon {
    Daemon::start(
        rollcalld()
            .args(flags)
            .arg("--tls")
            .arg(certificates.path()),
    )
}

/// The daemon's entry for a host list.
fn tls_entry(daemon: &Daemon) -> String {
    format!("tls://{}", daemon.address)
}

/// A service whose one node is `daemon`. It shows the same certificate to that and to its clients.
fn start_service(certificates: &TempDir, daemon: &Daemon) -> Served {
    let mut command = rollcall_command();
    command.args(["serve", "-w", &tls_entry(daemon)]);
    command.arg("--tls").arg(certificates.path());
    command
        .arg("--state-dir")
        .arg(certificates.path().join("state"));
    Served::start(&mut command)
}

fn status_as(client: &Path, flags: &[&str]) -> Finished {
    let mut command = rollcall_command();
    command
        .env("ROLLCALL_TLS", client)
        .args(["status", "--format", "json"])
        .args(flags);
    finish(&mut command)
}

fn status_from(service: &Served, client: &TempDir) -> Finished {
    let url = format!("https://{}", service.address);
    status_as(client.path(), &["--from", &url])
}

/// The state of the first node of `hosts` for this client, such as `up` or `down: REASON`.
fn state_of_hosts(hosts: &str, client: &Path) -> String {
    let status = parse_json(&status_as(client, &["-w", hosts, LONG_TIMEOUT]).success());
    let node = &status["nodes"][0];
    match node["reason"].as_str() {
        Some(reason) => format!("{}: {reason}", string(&node["state"])),
        None => string(&node["state"]).to_owned(),
    }
}

fn state_over_tls(daemon: &Daemon, client: &TempDir) -> String {
    state_of_hosts(&tls_entry(daemon), client.path())
}

/// Waits until the service's status has this text, for this client.
#[track_caller]
fn await_in_status(service: &Served, client: &TempDir, text: &str) {
    wait_until(text, || status_from(service, client).stdout.contains(text));
}

fn replace_certificates(old: &TempDir, new: &TempDir) {
    for name in ["ca.pem", "cert.pem", "key.pem"] {
        fs::copy(new.path().join(name), old.path().join(name)).unwrap();
    }
}

#[test]
fn a_client_is_refused_with_the_reason_on_both_sides() {
    let our_ca = Authority::new("ours");
    let other_ca = Authority::new("other");
    let ca_with_our_name = Authority::new("ours");
    let server = our_ca.issue(LOOPBACK);
    let daemon = start_daemon(&server, &[]);
    let service = start_service(&server, &daemon);
    assert_eq!(state_over_tls(&daemon, &our_ca.issue("ana")), "up");

    let distrusted = "does not trust the CA";
    let unsigned = "is not signed by a CA in our ca.pem";
    let cases = [
        (other_ca.issue("ana"), distrusted, unsigned),
        (ca_with_our_name.issue("ana"), distrusted, unsigned),
        (
            our_ca.issue_until("ana", 2001),
            "has expired",
            "expired at 2001-01-01T00:00:00Z",
        ),
    ];
    for (client, client_is_told, server_logs) in cases {
        our_ca.be_trusted_in(client.path());
        let state = state_over_tls(&daemon, &client);
        assert_starts_with(&state, "unknown: TLS: it refused our certificate");
        assert_contains(&state, client_is_told);
        daemon.wait_for_log(&format!(
            "refused {LOOPBACK}: TLS: its certificate {server_logs}"
        ));

        assert_contains(&status_from(&service, &client).failure(1), client_is_told);
        wait_until(server_logs, || {
            service.process.stderr().contains(server_logs)
        });
    }
}

#[test]
fn a_server_is_refused_for_its_name_its_age_or_its_ca() {
    let our_ca = Authority::new("ours");
    let other_ca = Authority::new("other");
    let client = our_ca.issue("ana");
    let cases = [
        (our_ca.issue("n2"), "is for another name: n2"),
        (
            our_ca.issue_until(LOOPBACK, 2001),
            "expired at 2001-01-01T00:00:00Z",
        ),
        (
            other_ca.issue(LOOPBACK),
            "is not signed by a CA in our ca.pem",
        ),
    ];
    for (server, flaw) in cases {
        let reason = format!("TLS: its certificate {flaw}");
        let daemon = start_daemon(&server, &[]);
        assert_eq!(state_over_tls(&daemon, &client), format!("down: {reason}"));

        let service = start_service(&server, &daemon);
        assert_contains(&status_from(&service, &client).failure(1), &reason);
    }
}

#[test]
fn neither_end_falls_back_to_the_clear() {
    let certificates = Authority::new("ours").issue(LOOPBACK);
    let secure = start_daemon(&certificates, &[]);
    let plain = Daemon::start(&mut rollcalld());

    let in_the_clear = state_of_hosts(&secure.address.to_string(), certificates.path());
    assert_ends_with(&in_the_clear, "speaks only TLS; ask it as tls://HOST");
    let (code, _) = secure.get("/metrics");
    assert_eq!(code, 403);
    assert_eq!(
        state_over_tls(&plain, &certificates),
        "down: TLS: it does not speak TLS"
    );

    let without_certificates = state_of_hosts(&tls_entry(&secure), Path::new("/none"));
    assert_starts_with(
        &without_certificates,
        "unknown: TLS: /none/ca.pem: No such file",
    );

    let listed_both_ways = format!("{},{}", secure.address, tls_entry(&secure));
    assert_eq!(state_of_hosts(&listed_both_ways, certificates.path()), "up");

    let answer = start_service(&certificates, &secure).ask("GET /v1/nodes", "");
    assert_eq!(answer.status, 403, "{answer:?}");
    assert_contains(&answer.body, "speaks only TLS");
}

#[test]
fn an_allow_list_holds_for_those_with_a_certificate_too() {
    let certificates = Authority::new("ours").issue(LOOPBACK);
    let daemon = start_daemon(&certificates, &["--allow", "192.0.2.0/24"]);
    assert_eq!(
        state_over_tls(&daemon, &certificates),
        "down: TLS: we are not in its allow list"
    );
}

/// Sends the first bytes of a ClientHello, and no more.
fn stall_in_handshake(server: SocketAddr) -> TcpStream {
    let mut stream = TcpStream::connect(server).unwrap();
    stream.write_all(b"\x16\x03\x01\x02\x00\x01").unwrap();
    stream
}

#[test]
fn stalled_handshakes_block_nobody_and_the_oldest_are_ended() {
    raise_descriptor_limit();
    let certificates = Authority::new("ours").issue(LOOPBACK);
    let daemon = start_daemon(&certificates, &["-n", "2"]);
    let service = start_service(&certificates, &daemon);
    let mut at_daemon = Vec::new();
    let mut at_service = Vec::new();
    for _ in 0..1100 {
        at_daemon.push(stall_in_handshake(daemon.address));
        at_service.push(stall_in_handshake(service.address));
    }

    assert_eq!(state_over_tls(&daemon, &certificates), "up");
    wait_until("the node", || {
        status_from(&service, &certificates)
            .success()
            .contains(UP_IN_JSON)
    });

    daemon.wait_for_log("it was the oldest of too many");
    let oldest = &mut at_daemon[0];
    assert_eq!(oldest.read(&mut [0]).unwrap_or(0), 0);
    // The newest is not pushed out, so it is closed when its time is up.
    let newest = at_service.pop().unwrap();
    assert_eq!(Peer::new(newest).rest(), "");
}

#[test]
fn a_hangup_takes_new_certificates_and_drops_those_who_are_no_longer_trusted() {
    let old_ca = Authority::new("old");
    let new_ca = Authority::new("new");
    let of_daemon = old_ca.issue(LOOPBACK);
    let of_service = old_ca.issue(LOOPBACK);
    let of_new_client = new_ca.issue("ana");
    let daemon = start_daemon(&of_daemon, &[]);
    let service = start_service(&of_service, &daemon);
    await_in_status(&service, &of_service, UP_IN_JSON);

    fs::write(of_daemon.path().join("cert.pem"), "half written").unwrap();
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("cert.pem: it holds no certificate in PEM form; the old settings stay");
    assert_eq!(state_over_tls(&daemon, &of_service), "up");

    replace_certificates(&of_daemon, &old_ca.issue_until(LOOPBACK, 2001));
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("the certificate expired at 2001-01-01T00:00:00Z; the old settings stay");
    assert_eq!(state_over_tls(&daemon, &of_service), "up");

    replace_certificates(&of_daemon, &new_ca.issue(LOOPBACK));
    daemon.process.signal(SIGHUP);
    await_in_status(&service, &of_service, r#""state": "down""#);
    assert_eq!(state_over_tls(&daemon, &of_new_client), "up");

    replace_certificates(&of_service, &new_ca.issue(LOOPBACK));
    service.process.signal(SIGHUP);
    await_in_status(&service, &of_new_client, UP_IN_JSON);
}

/// An address beyond loopback is allowed only with TLS. It is checked here, and not bound.
fn check_config(certificates: &TempDir) -> Finished {
    let flags = ["--check-config", "--listen", "192.0.2.1", "--tls"];
    finish(rollcalld().args(flags).arg(certificates.path()))
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn wrong_files_are_named_at_the_start() {
    let ca = Authority::new("ours");
    let certificates = ca.issue(LOOPBACK);
    let key = certificates.path().join("key.pem");

    // A key that was pasted and saved on Windows is still good.
    let pasted = fs::read_to_string(&key).unwrap().replace('\n', " \r\n\t");
    fs::write(&key, format!("\u{feff}{pasted}")).unwrap();
    check_config(&certificates).success();

    chmod(certificates.path(), 0o777);
    assert_contains(
        &check_config(&certificates).failure(2),
        "other users can write",
    );
    chmod(certificates.path(), 0o700);

    let other_certificates = ca.issue(LOOPBACK);
    fs::copy(other_certificates.path().join("key.pem"), &key).unwrap();
    let message = check_config(&certificates).failure(2);
    assert_contains(&message, "key.pem: it is not the key of cert.pem");

    chmod(&key, 0o644);
    let message = check_config(&certificates).failure(2);
    assert_contains(&message, "key.pem: it is open to all users");
}

#[test]
fn a_service_drops_a_node_that_stays_connected_once_its_ca_is_taken_away() {
    let old_ca = Authority::new("old");
    let new_ca = Authority::new("new");
    let of_daemon = old_ca.issue(LOOPBACK);
    let of_service = new_ca.issue(LOOPBACK);

    // Both trust both CAs. These are joined without a newline, as some editors leave a file.
    let old_pem = fs::read_to_string(of_daemon.path().join("ca.pem")).unwrap();
    let new_pem = fs::read_to_string(of_service.path().join("ca.pem")).unwrap();
    let both = format!("{}{new_pem}", old_pem.trim_end());
    fs::write(of_daemon.path().join("ca.pem"), &both).unwrap();
    fs::write(of_service.path().join("ca.pem"), &both).unwrap();

    let daemon = start_daemon(&of_daemon, &[]);
    let service = start_service(&of_service, &daemon);
    await_in_status(&service, &of_service, UP_IN_JSON);

    new_ca.be_trusted_in(of_service.path());
    service.process.signal(SIGHUP);
    await_in_status(
        &service,
        &of_service,
        "its certificate is not signed by a CA in our ca.pem",
    );
}

fn is_open(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream
        .peek(&mut [0])
        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn with_few_descriptors_those_who_are_not_admitted_keep_nobody_out() {
    let certificates = Authority::new("ours").issue(LOOPBACK);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -n 200; exec \"$@\"", "sh"])
        .args([ROLLCALLD, "--no-benchmarks", "--tls"])
        .arg(certificates.path());
    let daemon = Daemon::start(&mut limited);

    let start_of_tls: &[u8] = b"\x16\x03\x01";
    let start_of_http: &[u8] = b"GET / HTTP/1.1\r\n";
    for start in [start_of_tls, start_of_http] {
        let mut stalled: Vec<_> = (0..200)
            .map(|_| TcpStream::connect(daemon.address).unwrap())
            .collect();
        for stream in &mut stalled {
            // The daemon may have closed this one already.
            let _ = stream.write_all(start);
        }
        assert_eq!(state_over_tls(&daemon, &certificates), "up");
        assert!(stalled.iter().filter(|stream| is_open(stream)).count() <= 50);
    }
    // The daemon has made room by closing them, and not by waiting for their timeout.
    assert_lacks(&daemon.process.stderr(), "took over 10 s");
}
