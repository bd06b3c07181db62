//! Stock tools against the daemon.

use std::process::Command;

use rollcall_testbed::{Finished, Running, TestNetwork, finish, finish_with_input, wait_until};

use crate::{ROLLCALL, ROLLCALLD, cluster};

pub fn xmllint(xml: &str) -> Finished {
    let schema = concat!(env!("CARGO_MANIFEST_DIR"), "/../schemas/rollcall.xsd");
    finish_with_input(
        Command::new("xmllint").args(["--noout", "--nonet", "--schema", schema, "-"]),
        xml,
    )
}

#[test]
fn nc_and_telnet_can_speak_to_it() {
    let network = cluster(1);
    let reply = finish_with_input(
        network.head.command("nc").args(["-N", "n1", "7887"]),
        "send identity\n",
    )
    .success();
    assert!(
        reply.contains("<hostname>n1</hostname>") && reply.contains("<hostip>192.0.2.11</hostip>"),
        "{reply}"
    );

    let mut telnet = Running::start(network.head.command("telnet").args(["n1", "7887"]));
    telnet.send("send identity\n");
    wait_until("the reply", || {
        telnet.stdout().contains("<hostname>n1</hostname>")
    });
    telnet.send("quit\n");
    assert!(
        telnet
            .finish()
            .stderr
            .contains("Connection closed by foreign host")
    );
}

#[test]
fn nmap_takes_it_for_xmlsysd() {
    let network = cluster(1);
    let report = network
        .head
        .shell("nmap -n -Pn -sV --version-all -p 7887 192.0.2.11")
        .success();
    assert!(
        report.contains("xmlsysd daemon (IP: 192.0.2.11)") && report.contains("Host: n1"),
        "{report}"
    );
}

#[test]
fn every_kind_of_document_is_valid_and_the_schema_has_teeth() {
    let network = cluster(1);
    let replies = finish_with_input(
        network.head.command("nc").args(["-N", "n1", "7887"]),
        "sendall\nhelp\nwhat\n",
    )
    .success();
    let mut documents: Vec<_> = replies
        .split("Content-Length: ")
        .skip(1)
        .map(|reply| reply.split_once("\n\n").unwrap().1.to_owned())
        .collect();
    documents.push(finish(Command::new(ROLLCALLD).arg("--once")).success());
    documents.push(
        finish(
            network
                .head
                .command(ROLLCALL)
                .args(["status", "-w", "n1,head", "--format", "xml"]),
        )
        .success(),
    );
    assert_eq!(documents.len(), 5);
    documents
        .iter()
        .for_each(|document| _ = xmllint(document).success());

    let whole = &documents[0];
    xmllint(&whole.replace(
        "<capability>",
        "<capability new='1'><novelty a='b'><deeper/></novelty>",
    ))
    .success();
    for (from, to) in [
        ("free_cores=\"", "free_cores=\"x"),
        ("ready=\"true", "ready=\"yes"),
        (" cores=\"", " cores=\"-"),
    ] {
        assert!(
            xmllint(&whole.replace(from, to))
                .failure(3)
                .contains("not a valid value"),
            "{to}"
        );
    }
}

#[test]
fn by_default_it_listens_on_loopback_alone() {
    let network = TestNetwork::new(1);
    let host = &network.hosts[0];
    host.start(
        host.command(ROLLCALLD).arg("--no-benchmarks"),
        "listening on 127.0.0.1:7887",
    );
    assert!(
        finish(host.command(ROLLCALL).args(["status", "-w", "localhost"]))
            .success()
            .contains("1 node: 1 up")
    );
    assert!(
        finish(network.head.command(ROLLCALL).args(["status", "-w", "n1"]))
            .success()
            .contains("connection refused")
    );
}

#[test]
fn the_table_is_coloured_only_on_a_terminal() {
    let on_terminal = |environment: &str| {
        let status = format!("env -i TERM=xterm {environment} '{ROLLCALL}' status");
        finish(Command::new("script").args(["-qec", &status, "/dev/null"])).success()
    };
    assert!(on_terminal("").contains("\x1b[32mup"));
    assert!(!on_terminal("NO_COLOR=1").contains('\x1b'));
    assert!(
        !finish(
            Command::new(ROLLCALL)
                .arg("status")
                .env_clear()
                .env("TERM", "xterm")
        )
        .success()
        .contains('\x1b')
    );
}

#[test]
fn any_bytes_in_the_sources_give_a_valid_document() {
    let copy = tempfile::tempdir().unwrap();
    let unpack = format!("'{ROLLCALLD}' --capture node.tgz; tar -xzvf node.tgz");
    let listing = finish(Command::new("sh").args(["-ec", &unpack]).current_dir(&copy)).success();
    let files = listing
        .lines()
        .map(|name| copy.path().join(name))
        .filter(|path| path.is_file());
    let files: Vec<_> = files
        .map(|path| (std::fs::read(&path).unwrap(), path))
        .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..25 {
        for (sound, path) in &files {
            let mut content = sound.clone();
            for _ in 0..rng.usize(..4) {
                let (place, noise) = (rng.usize(..=content.len()), rng.u64(..).to_le_bytes());
                let piece: &[u8] = rng
                    .choice([
                        &noise[..],
                        b"-",
                        b"99999999999999999999",
                        b"e999",
                        b"\n",
                        b" ",
                    ])
                    .unwrap();
                content.splice(place..place, piece.iter().copied());
            }
            std::fs::write(path, content).unwrap();
        }
        xmllint(
            &finish(
                Command::new(ROLLCALLD)
                    .arg("--once")
                    .arg("--root")
                    .arg(copy.path()),
            )
            .success(),
        )
        .success();
    }
}
