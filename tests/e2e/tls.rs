//! Mutual TLS, for daemons and for the service.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rollcall_testbed::{Authority, Daemon, Finished, Peer, SIGHUP, Served, finish, wait_until};

use crate::{json, patiently, rollcall_command, rollcalld};

const HERE: &str = "127.0.0.1";

fn daemon(certificates: &Path) -> Daemon {
    Daemon::start(rollcalld().arg("--tls").arg(certificates))
}

fn status(certificates: &Path, flags: &[&str]) -> Finished {
    finish(
        rollcall_command()
            .env("ROLLCALL_TLS", certificates)
            .args(["status", "--format", "json"])
            .args(flags),
    )
}

/// The state, and the reason.
fn seen(entry: &str, certificates: &Path) -> String {
    let node = json(&status(certificates, &patiently(entry)).success())["nodes"][0].take();
    format!(
        "{} {}",
        node["state"].as_str().unwrap(),
        node["reason"].as_str().unwrap_or_default()
    )
}

fn over_tls(daemon: &Daemon) -> String {
    format!("tls://{}", daemon.address)
}

fn replace(from: &Path, to: &Path) {
    ["ca.pem", "cert.pem", "key.pem"]
        .iter()
        .for_each(|name| _ = std::fs::copy(from.join(name), to.join(name)).unwrap());
}

fn service(certificates: &Path, hosts: &str) -> (Served, String) {
    let state = certificates.join("state");
    let served = Served::start(
        rollcall_command()
            .args(["serve", "-w", hosts, "--tls"])
            .arg(certificates)
            .arg("--state-dir")
            .arg(state),
    );
    let url = format!("https://{}", served.address);
    (served, url)
}

#[test]
fn a_client_is_refused_with_the_reason_on_both_sides() {
    let (ours, other, namesake) = (
        Authority::new("ours"),
        Authority::new("other"),
        Authority::new("ours"),
    );
    let own = ours.issue(HERE);
    let daemon = daemon(own.path());
    let (service, url) = service(own.path(), &over_tls(&daemon));
    assert_eq!(seen(&over_tls(&daemon), ours.issue("ana").path()), "up ");
    let untrusted = (
        "does not trust the CA",
        "is not signed by a CA in our ca.pem",
    );
    for (client, (told, logged)) in [
        (other.issue("ana"), untrusted),
        (namesake.issue("ana"), untrusted),
        (
            ours.issue_until("ana", 2001),
            ("has expired", "expired at 2001-01-01T00:00:00Z"),
        ),
    ] {
        ours.be_trusted_in(client.path());
        let answer = seen(&over_tls(&daemon), client.path());
        assert!(
            answer.starts_with("unknown TLS: it refused our certificate") && answer.contains(told),
            "{answer}"
        );
        daemon.wait_for_log(&format!("refused {HERE}: TLS: its certificate {logged}"));
        let answer = status(client.path(), &["--from", &url]).failure(1);
        assert!(answer.contains(told), "{answer}");
        wait_until(logged, || service.process.stderr().contains(logged));
    }
}

#[test]
fn a_server_is_refused_for_its_name_its_age_or_its_ca() {
    let (ours, other) = (Authority::new("ours"), Authority::new("other"));
    let client = ours.issue("ana");
    for (own, reason) in [
        (
            ours.issue("n2"),
            "TLS: its certificate is for another name: n2",
        ),
        (
            ours.issue_until(HERE, 2001),
            "TLS: its certificate expired at 2001-01-01T00:00:00Z",
        ),
        (
            other.issue(HERE),
            "TLS: its certificate is not signed by a CA in our ca.pem",
        ),
    ] {
        let daemon = daemon(own.path());
        assert_eq!(
            seen(&over_tls(&daemon), client.path()),
            format!("down {reason}")
        );
        let (_service, url) = service(own.path(), &over_tls(&daemon));
        assert!(
            status(client.path(), &["--from", &url])
                .failure(1)
                .contains(reason)
        );
    }
}

#[test]
fn neither_end_falls_back_to_the_clear() {
    let own = Authority::new("ours").issue(HERE);
    let (secure, plain) = (daemon(own.path()), Daemon::start(&mut rollcalld()));
    assert!(
        seen(&secure.address.to_string(), own.path())
            .ends_with("speaks only TLS; ask it as tls://HOST")
    );
    assert_eq!(secure.get("/metrics").0, 403);
    assert_eq!(
        seen(&over_tls(&plain), own.path()),
        "down TLS: it does not speak TLS"
    );
    assert!(
        seen(&over_tls(&secure), Path::new("/none"))
            .starts_with("unknown TLS: /none/ca.pem: No such file")
    );
    assert_eq!(
        seen(
            &format!("{},{}", secure.address, over_tls(&secure)),
            own.path()
        ),
        "up "
    );
    let answer = service(own.path(), &over_tls(&secure))
        .0
        .ask("GET /v1/nodes", "");
    assert!(
        answer.status == 403 && answer.body.contains("speaks only TLS"),
        "{answer:?}"
    );
}

#[test]
fn an_allow_list_holds_for_those_with_a_certificate_too() {
    let own = Authority::new("ours").issue(HERE);
    let daemon = Daemon::start(
        rollcalld()
            .args(["--allow", "192.0.2.0/24", "--tls"])
            .arg(own.path()),
    );
    assert_eq!(
        seen(&over_tls(&daemon), own.path()),
        "down TLS: we are not in its allow list"
    );
}

#[test]
fn stalled_handshakes_block_nobody_and_the_oldest_are_ended() {
    rollcall_testbed::raise_descriptor_limit();
    let own = Authority::new("ours").issue(HERE);
    let daemon = Daemon::start(rollcalld().args(["-n", "2", "--tls"]).arg(own.path()));
    let (service, url) = service(own.path(), &over_tls(&daemon));
    let stall = |address| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream
            .write_all(b"\x16\x03\x01\x02\x00\x01")
            .map(|()| stream)
            .unwrap()
    };
    let mut stalled: Vec<_> = (0..1100)
        .flat_map(|_| [daemon.address, service.address].map(stall))
        .collect();
    assert_eq!(seen(&over_tls(&daemon), own.path()), "up ");
    wait_until("the node", || {
        status(own.path(), &["--from", &url])
            .success()
            .contains("\"up\"")
    });
    daemon.wait_for_log("it was the oldest of too many");
    assert_eq!(stalled[0].read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(Peer::new(stalled.pop().unwrap()).rest(), "");
}

#[test]
fn a_hangup_takes_new_certificates_and_drops_those_who_are_no_longer_trusted() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (of_daemon, of_service, ana) = (old.issue(HERE), old.issue(HERE), new.issue("ana"));
    let daemon = daemon(of_daemon.path());
    let (service, url) = service(of_service.path(), &over_tls(&daemon));
    let state_is = |client: &Path, state| {
        wait_until(state, || {
            status(client, &["--from", &url])
                .stdout
                .contains(&format!("\"state\": \"{state}\""))
        });
    };
    state_is(of_service.path(), "up");

    std::fs::write(of_daemon.path().join("cert.pem"), "half written").unwrap();
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("cert.pem: it holds no certificate in PEM form; the old settings stay");
    assert_eq!(seen(&over_tls(&daemon), of_service.path()), "up ");

    replace(old.issue_until(HERE, 2001).path(), of_daemon.path());
    daemon.process.signal(SIGHUP);
    daemon.wait_for_log("the certificate expired at 2001-01-01T00:00:00Z; the old settings stay");
    assert_eq!(seen(&over_tls(&daemon), of_service.path()), "up ");

    replace(new.issue(HERE).path(), of_daemon.path());
    daemon.process.signal(SIGHUP);
    state_is(of_service.path(), "down");
    assert_eq!(seen(&over_tls(&daemon), ana.path()), "up ");

    replace(new.issue(HERE).path(), of_service.path());
    service.process.signal(SIGHUP);
    state_is(ana.path(), "up");
}

#[test]
fn wrong_files_are_named_at_the_start() {
    let ours = Authority::new("ours");
    let (own, other) = (ours.issue(HERE), ours.issue(HERE));
    let check = || {
        finish(
            rollcalld()
                .args(["--check-config", "--listen", "192.0.2.1", "--tls"])
                .arg(own.path()),
        )
    };
    let key = own.path().join("key.pem");
    let text = std::fs::read_to_string(&key).unwrap();
    std::fs::write(&key, format!("\u{feff}{}", text.replace('\n', " \r\n\t"))).unwrap();
    check().success();
    std::fs::set_permissions(own.path(), PermissionsExt::from_mode(0o777)).unwrap();
    assert!(check().failure(2).contains("other users can write"));
    std::fs::set_permissions(own.path(), PermissionsExt::from_mode(0o700)).unwrap();
    std::fs::copy(other.path().join("key.pem"), &key).unwrap();
    assert!(
        check()
            .failure(2)
            .contains("key.pem: it is not the key of cert.pem")
    );
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o644)).unwrap();
    assert!(
        check()
            .failure(2)
            .contains("key.pem: it is open to all users")
    );
}

#[test]
fn a_service_drops_a_node_that_stays_connected_once_its_ca_is_taken_away() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (of_daemon, of_service) = (old.issue(HERE), new.issue(HERE));
    let ca = |directory: &Path| std::fs::read_to_string(directory.join("ca.pem")).unwrap();
    // Joined without a newline, as some editors leave a file.
    let both = ca(of_daemon.path()).trim_end().to_owned() + &ca(of_service.path());
    [&of_daemon, &of_service]
        .iter()
        .for_each(|own| std::fs::write(own.path().join("ca.pem"), &both).unwrap());
    let daemon = daemon(of_daemon.path());
    let (service, url) = service(of_service.path(), &over_tls(&daemon));
    let shows = |text| {
        wait_until(text, || {
            status(of_service.path(), &["--from", &url])
                .stdout
                .contains(text)
        })
    };
    shows("\"up\"");
    new.be_trusted_in(of_service.path());
    service.process.signal(SIGHUP);
    shows("its certificate is not signed by a CA in our ca.pem");
}

#[test]
fn with_few_descriptors_those_who_are_not_admitted_keep_nobody_out() {
    let own = Authority::new("ours").issue(HERE);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -n 200; exec \"$@\"", "sh"])
        .arg(rollcalld().get_program());
    let daemon = Daemon::start(limited.args(["--no-benchmarks", "--tls"]).arg(own.path()));
    for start in [&b"\x16\x03\x01"[..], b"GET / HTTP/1.1\r\n"] {
        let mut stalled: Vec<_> = (0..200)
            .map(|_| TcpStream::connect(daemon.address).unwrap())
            .collect();
        stalled
            .iter_mut()
            .for_each(|stream| _ = stream.write_all(start));
        assert_eq!(seen(&over_tls(&daemon), own.path()), "up ");
        // They have not had to time out for that.
        let is_open = |stream: &TcpStream| {
            stream.set_nonblocking(true).unwrap();
            stream
                .peek(&mut [0])
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        };
        assert!(stalled.iter().filter(|stream| is_open(stream)).count() <= 50);
    }
    assert!(!daemon.process.stderr().contains("took over 10 s"));
}
