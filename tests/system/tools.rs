//! Stock tools against the daemon: netcat, telnet, nmap and xmllint.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rollcall_testbed::{
    Finished, Running, TestNetwork, assert_contains, finish, finish_with_input, wait_until,
};

use crate::common::{ROLLCALL, ROLLCALLD, cluster, in_project, netcat, rollcall, shell_in};

/// Validates a document against Rollcall's schema.
fn xmllint(xml: &str) -> Finished {
    let mut command = Command::new("xmllint");
    command.args(["--noout", "--nonet", "--schema"]);
    command.arg(in_project("schemas/rollcall.xsd")).arg("-");
    finish_with_input(&mut command, xml)
}

#[test]
fn nc_and_telnet_can_speak_to_it() {
    let network = cluster(1);
    let reply = netcat(&network.head, "n1", "send identity\n");
    assert_contains(&reply, "<hostname>n1</hostname>");
    assert_contains(&reply, "<hostip>192.0.2.11</hostip>");

    let mut telnet = Running::start(network.head.command("telnet").args(["n1", "7887"]));
    telnet.send("send identity\n");
    wait_until("the reply", || {
        telnet.stdout().contains("<hostname>n1</hostname>")
    });
    telnet.send("quit\n");
    assert_contains(&telnet.finish().stderr, "Connection closed by foreign host");
}

#[test]
fn nmap_takes_it_for_xmlsysd() {
    let network = cluster(1);
    let nmap = "nmap -n -Pn -sV --version-all -p 7887 192.0.2.11";
    let report = network.head.shell(nmap).success();
    assert_contains(&report, "xmlsysd daemon (IP: 192.0.2.11)");
    assert_contains(&report, "Host: n1");
}

#[test]
fn every_kind_of_document_is_valid_and_the_schema_has_teeth() {
    let network = cluster(1);
    let mut documents = Vec::new();
    let replies = netcat(&network.head, "n1", "sendall\nhelp\nwhat\n");
    for reply in replies.split("Content-Length: ").skip(1) {
        let (_length, xml) = reply.split_once("\n\n").unwrap();
        documents.push(xml.to_owned());
    }
    documents.push(finish(Command::new(ROLLCALLD).arg("--once")).success());
    documents.push(rollcall(&network.head, "status -w n1,head --format xml").success());
    assert_eq!(documents.len(), 5);
    for document in &documents {
        xmllint(document).success();
    }

    // A later version may add attributes and elements.
    let all_sections = &documents[0];
    let extended = "<capability new='1'><novelty a='b'><deeper/></novelty>";
    xmllint(&all_sections.replace("<capability>", extended)).success();

    for (valid, invalid) in [
        ("free_cores=\"", "free_cores=\"x"),
        ("ready=\"true", "ready=\"yes"),
        (" cores=\"", " cores=\"-"),
    ] {
        let complaint = xmllint(&all_sections.replace(valid, invalid)).failure(3);
        assert!(complaint.contains("not a valid value"), "{invalid}");
    }
}

#[test]
fn by_default_it_listens_on_loopback_alone() {
    let network = TestNetwork::new(1);
    let host = &network.hosts[0];
    let mut daemon = host.command(ROLLCALLD);
    host.start(daemon.arg("--no-benchmarks"), "listening on 127.0.0.1:7887");

    let from_itself = rollcall(host, "status -w localhost").success();
    assert_contains(&from_itself, "1 node: 1 up");
    let from_the_head = rollcall(&network.head, "status -w n1").success();
    assert_contains(&from_the_head, "connection refused");
}

/// The output of `rollcall status` on a terminal, with only these variables beside `TERM`.
fn status_on_a_terminal(variables: &str) -> String {
    let status = format!("env -i TERM=xterm {variables} '{ROLLCALL}' status");
    finish(Command::new("script").args(["-qec", &status, "/dev/null"])).success()
}

#[test]
fn the_table_is_coloured_only_on_a_terminal() {
    assert_contains(&status_on_a_terminal(""), "\x1b[32mup");
    assert!(!status_on_a_terminal("NO_COLOR=1").contains('\x1b'));

    let mut into_a_file = Command::new(ROLLCALL);
    into_a_file.arg("status").env_clear().env("TERM", "xterm");
    assert!(!finish(&mut into_a_file).success().contains('\x1b'));
}

/// A file of a capture, with what it held before the test damaged it.
struct CapturedFile {
    path: PathBuf,
    original: Vec<u8>,
}

/// Inserts up to three pieces that are likely to upset a parser, at random places.
fn damage(original: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut content = original.to_vec();
    for _ in 0..rng.usize(..4) {
        let offset = rng.usize(..=content.len());
        let noise = rng.u64(..).to_le_bytes();
        let pieces: [&[u8]; 6] = [&noise, b"-", b"99999999999999999999", b"e999", b"\n", b" "];
        let piece = rng.choice(pieces).unwrap();
        content.splice(offset..offset, piece.iter().copied());
    }
    content
}

#[test]
fn any_bytes_in_the_sources_give_a_valid_document() {
    let root = tempfile::tempdir().unwrap();
    let capture = format!(
        "'{ROLLCALLD}' --capture node.tgz
         tar -xzvf node.tgz"
    );
    let mut files = Vec::new();
    for name in shell_in(&root, &capture).success().lines() {
        let path = root.path().join(name);
        if path.is_file() {
            let original = fs::read(&path).unwrap();
            files.push(CapturedFile { path, original });
        }
    }

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..25 {
        for file in &files {
            fs::write(&file.path, damage(&file.original, &mut rng)).unwrap();
        }
        let mut once = Command::new(ROLLCALLD);
        once.args(["--once", "--root"]).arg(root.path());
        let xml = finish(&mut once).success();
        xmllint(&xml).success();
    }
}
