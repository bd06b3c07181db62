//! `rollcall serve`, and the commands that ask it with `--from`.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::thread;

use rollcall_testbed::{
    Behaviour, Daemon, Finished, PATIENCE, Served, SimulatedNode, finish, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::fixtures::client::{LONG_TIMEOUT, ROLLCALL, rollcall, rollcall_command, rollcall_on};
use crate::fixtures::daemon::rollcalld;
use crate::fixtures::environment::SYSTEM_PATH;
use crate::fixtures::served_fleet::{ADMIN, ANA, BO, NO_TOKEN, ServedFleet};
use crate::fixtures::text::{
    assert_contains, assert_ends_with, assert_starts_with, items, parse_json, string,
};

#[track_caller]
fn assert_same_as_without_service(site: &ServedFleet, line: &str) {
    let direct = rollcall_on(&site.fleet.hosts(), line);
    let served = site.run(NO_TOKEN, line);
    assert_eq!(served.code, direct.code, "{line}");
    assert_eq!(
        without_advice(&served.stdout),
        without_advice(&direct.stdout),
        "{line}"
    );
    assert_eq!(
        without_advice(&served.stderr),
        without_advice(&direct.stderr),
        "{line}"
    );
}

/// Cuts off the advice on how to measure nodes, since a user cannot do that for a service, and the
/// commands that repeat the flags.
fn without_advice(text: &str) -> Vec<&str> {
    let starts = [
        "; `rollcall bench",
        " (run `rollcall bench",
        "; a daemon measures",
        "; see `rollcall doctor",
    ];
    let mut lines = Vec::new();
    for line in text.lines() {
        let end = starts.iter().find_map(|start| line.find(start));
        lines.push(&line[..end.unwrap_or(line.len())]);
    }
    lines
}

#[test]
fn each_command_says_through_the_service_what_it_says_when_it_asks_the_nodes() {
    let site = ServedFleet::typical(12);
    let first_node = site.fleet.name(0);
    let map = format!("map -n 70 --cores 2 --mem 1G --seed 1 --explain -x {first_node}");
    for format in ["openmpi", "rankfile", "beomap", "pvm", "json", "xml"] {
        assert_same_as_without_service(&site, &format!("{map} --format {format}"));
    }
    assert_same_as_without_service(&site, "status");
    assert_same_as_without_service(&site, "status --view gpu --format csv");
    assert_same_as_without_service(&site, "doctor");
    assert_same_as_without_service(&site, "map -n 9999 --format json");
    assert_same_as_without_service(&site, "map --gpus 4 -n 2");
    let shares = "map -n 3 --gpu-model a100 --same-gpu-model --per-gpu 2 --gpu-mem 1G";
    assert_same_as_without_service(&site, &format!("{shares} --seed 1 --explain --format json"));
    assert_same_as_without_service(&site, "map --where label.rack=='r9'");

    let listed = site.fleet.name(3);
    let shown = site.run(NO_TOKEN, &format!("show {listed},127.0.0.9 --format json"));
    let shown = parse_json(&shown.success());
    assert_eq!(shown["nodes"][0]["name"], listed);
    assert_eq!(shown["nodes"][1]["reason"], "no collector lists it");

    let message = rollcall(&["status", "--from", "127.0.0.1:1"]).failure(1);
    assert_contains(&message, "connection refused; is `rollcall serve` running");
}

fn run_through_socket(socket: &Path, line: &str) -> Finished {
    let mut command = rollcall_command();
    command
        .env("ROLLCALL_FROM", socket)
        .env("ROLLCALL_SSH", "/no/ssh")
        .args(line.split(' '));
    finish(&mut command)
}

#[test]
fn a_real_daemons_mounts_and_processes_come_on_demand_and_a_job_runs_from_the_service() {
    let daemon = Daemon::start(&mut rollcalld());
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let mut command = rollcall_command();
    command.args(["serve", "-w", &daemon.address.to_string(), LONG_TIMEOUT]);
    command.arg("--state-dir").arg(directory.path());
    command.arg("--socket").arg(&socket);
    let service = Served::start(&mut command);
    service.await_states(&["up"]);

    wait_until("the mounts", || {
        run_through_socket(&socket, "map --oversubscribe --mount /").code == Some(0)
    });
    wait_until("the processes", || {
        service.get("/v1/nodes?with=processes")["nodes"][0]["pids"]["processes"].is_array()
    });
    assert_eq!(service.get("/v1/nodes")["nodes"][0]["pids"], Value::Null);

    let refusal = run_through_socket(&socket, "map --no-local").failure(4);
    assert_contains(&refusal, "it is this machine");

    let job_that_lists_claims = format!("run --oversubscribe -- {ROLLCALL} claims --format json");
    let during_the_job = parse_json(&run_through_socket(&socket, &job_that_lists_claims).success());
    assert_eq!(during_the_job["claims"][0]["mine"], true);
    assert_eq!(service.get("/v1/claims")["claims"], json!([]));
}

#[test]
fn a_change_needs_a_token_and_only_the_owner_or_an_admin_ends_it_also_after_a_restart() {
    let mut site = ServedFleet::idle(2);
    let drain = format!("drain {} --reason fans", site.fleet.name(0));
    let resume = format!("resume {}", site.fleet.name(0));

    let message = site.run(NO_TOKEN, &drain).failure(1);
    assert_contains(&message, "a change needs a token");
    let message = site.run("wrong", "map --claim 1h").failure(1);
    assert_contains(&message, "does not know this token");
    let message = site.run(ANA, "drain 127.0.0.9 --reason typo").failure(1);
    assert_contains(&message, "has no node '127.0.0.9'");
    site.run(ANA, &drain).success();
    site.run(ANA, "map -n 4 --claim 1h").success();

    site.kill_and_restart();
    site.service.await_states(&["drained", "up"]);
    site.run(NO_TOKEN, "map").failure(3);

    let listing = site.service.get("/v1/claims");
    let release = format!("claims --release {}", string(&listing["claims"][0]["id"]));
    for line in [&release, &resume] {
        assert_contains(&site.run(BO, line).failure(1), "it belongs to the user ana");
    }
    assert_eq!(site.run(BO, "claims --release mine").stderr, "");
    assert_starts_with(&site.run(ANA, "claims --release mine").stderr, "released");
    site.run(ADMIN, &resume).success();
    site.run(NO_TOKEN, "map -n 8").success();

    fs::write(site.path("tokens"), format!("{BO} bo\n")).unwrap();
    wait_until("the token to be taken away", || {
        site.ask_as(ANA, "DELETE /v1/claims/0", "").status == 401
    });
}

/// A scheduler that puts one rank on the first node that it is offered.
const FIRST_THAT_FITS: &str = r#"name=$(grep -o '"name": *"127[^"]*"' | head -1)
    echo "{\"nodes\": [{$name, \"slots\": 1}]}""#;

/// Runs a command that claims, and again if others have kept taking its scheduler's choice.
fn claim_persistently(mut command: Command) -> String {
    let finished = wait_for("a claim", || {
        let finished = finish(&mut command);
        let has_lost_the_race = finished.stderr.contains("others kept claiming");
        (!has_lost_the_race).then_some(finished)
    });
    finished.success()
}

#[test]
fn callers_at_once_get_different_nodes_also_with_a_scheduler_of_their_own() {
    let site = ServedFleet::new(vec![SimulatedNode::up(1, 1.0); 12]);
    let mut callers = Vec::new();
    for number in 0..12 {
        let mut command = site.command(ANA, "map --claim 1h --format list");
        command.env("PATH", SYSTEM_PATH);
        if number < 3 {
            command.args(["--scheduler", FIRST_THAT_FITS]);
        }
        callers.push(thread::spawn(move || claim_persistently(command)));
    }
    let taken: HashSet<String> = callers
        .into_iter()
        .map(|caller| caller.join().unwrap())
        .collect();
    assert_eq!(taken.len(), 12);
    site.run(ANA, "map --claim 1h").failure(3);
}

#[test]
fn the_host_file_is_followed_and_a_wrong_one_changes_nothing() {
    let site = ServedFleet::idle(3);
    let fleet = &site.fleet;

    let new_list = format!("{}\n{} slots=1\n", fleet.host(2), fleet.host(0));
    fs::write(site.path("hosts"), new_list).unwrap();
    let new_hostfile = format!("{} slots=4\n{} slots=1\n", fleet.name(2), fleet.name(0));
    wait_until("the new list", || {
        site.run(NO_TOKEN, "map --all-cpus").stdout == new_hostfile
    });
    wait_until("the old connection to close", || {
        fleet.open_connections(1) == 0
    });
    assert_eq!(
        fleet.capabilities_sent(2),
        1,
        "a host that stays keeps its connection"
    );

    fs::write(site.path("hosts"), "n[1-").unwrap();
    wait_until("the complaint", || {
        site.service.process.stderr().contains("the old hosts stay")
    });
    assert_eq!(site.service.states().len(), 2);
    assert_eq!(site.service.metric("service_hosts_ok"), 0.0);
}

/// Sends a GET, and leaves the reply unread.
fn start_get(service: &Served, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(service.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn tells_state(event: &Value, name: &str, state: &str) -> bool {
    items(&event["nodes"])
        .iter()
        .any(|node| node["name"] == name && node["state"] == state)
}

#[test]
fn the_stream_tells_of_a_node_that_closes_falls_silent_and_returns() {
    let site = ServedFleet::idle(2);
    let lines = BufReader::new(start_get(&site.service, "/v1/events")).lines();
    let mut events = lines.filter_map(|line| line.unwrap().strip_prefix("data: ").map(parse_json));
    let first_event = events.next().unwrap();
    assert_eq!(items(&first_event["nodes"]).len(), 2);

    let name = site.fleet.name(1);
    let changes = [
        (Behaviour::HangUp, "down"),
        (Behaviour::Answer, "up"),
        (Behaviour::Silent, "late"),
        (Behaviour::Answer, "up"),
    ];
    for (behaviour, state) in changes {
        site.fleet.change(1, |node| node.behaviour = behaviour);
        assert!(events.any(|event| tells_state(&event, &name, state)));
        if state != "up" {
            let needs_both_nodes = site.service.ask("POST /v1/map", r#"{"np": 8}"#);
            assert_eq!(needs_both_nodes.status, 409);
        }
    }
}

#[test]
fn maps_are_served_while_a_thousand_nodes_go_and_come_and_subscribers_read_nothing() {
    let site = ServedFleet::idle(1000);
    let mut never_read = Vec::new();
    for _ in 0..4 {
        never_read.push(start_get(&site.service, "/v1/events"));
        never_read.push(start_get(&site.service, "/v1/nodes"));
    }

    // The first node stays up throughout.
    for (behaviour, room) in [(Behaviour::HangUp, 4), (Behaviour::Answer, 4000)] {
        for index in 1..1000 {
            site.fleet
                .change(index, |node| node.behaviour = behaviour.clone());
        }
        wait_until("the backlog to drain", || {
            let answer = site.service.ask("POST /v1/map", r#"{"np": 9999}"#);
            assert_eq!(answer.status, 409, "{answer:?}");
            answer.json()["error"]["room"] == room
        });
    }
}

fn await_expiry_of_anas_claim(site: &ServedFleet) {
    wait_until("it to expire", || {
        site.service.get("/v1/claims")["claims"][0]["user"] != "ana"
    });
}

#[test]
fn an_expired_claim_comes_back_only_if_nobody_has_got_its_node_since() {
    let site = ServedFleet::idle(1);
    let granted = site.ask_as(ANA, "POST /v1/claims", r#"{"np": 4, "lasts_s": 0.2}"#);
    let renew = format!("POST /v1/claims/{}/renew", string(&granted.json()["claim"]));

    await_expiry_of_anas_claim(&site);
    assert_eq!(site.ask_as(ANA, &renew, "").status, 200);

    site.run(BO, "map -n 4 --claim 1h --wait 60s").success();
    await_expiry_of_anas_claim(&site);
    assert_eq!(site.ask_as(ANA, &renew, "").status, 404);
}

#[test]
fn a_host_that_it_does_not_have_is_unknown_and_its_drain_can_still_be_ended() {
    let site = ServedFleet::idle(2);
    let gone = site.fleet.name(1);
    site.run(ANA, &format!("drain {gone} --reason fans"))
        .success();
    fs::write(site.path("hosts"), site.fleet.host(0)).unwrap();
    site.service.await_states(&["up"]);

    let resumed = site.run(ANA, &format!("resume {gone}"));
    assert_ends_with(&resumed.stderr, ": resumed\n");
    let refusal = site.run(NO_TOKEN, &format!("map -w {gone}")).failure(3);
    assert_contains(&refusal, "no collector lists it");
}
