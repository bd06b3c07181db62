//! `rollcall serve`, and the commands that ask it with `--from`.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rollcall_testbed::{
    Behaviour, Daemon, Finished, Fleet, Response, Served, SimulatedNode, finish, request,
    wait_until,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{json, patiently, rollcall, rollcall_command, rollcalld};

pub const ADMIN: &str = "token-of-the-admin";
pub const ANA: &str = "token-of-ana-0123";
const BO: &str = "token-of-bo-01234";

/// A service on a fleet, with its files.
pub struct Site {
    pub fleet: Fleet,
    pub service: Served,
    pub directory: TempDir,
}

fn serve(directory: &TempDir) -> Served {
    let flags = "serve -f hosts --state-dir claims --token-file tokens --socket socket --interval 500ms --timeout 60s";
    Served::start(
        rollcall_command()
            .args(flags.split(' '))
            .current_dir(directory),
    )
}

impl Site {
    /// Waits until all of `nodes` are up.
    pub fn new(nodes: impl IntoIterator<Item = SimulatedNode>) -> Self {
        let (nodes, directory): (Vec<_>, _) =
            (nodes.into_iter().collect(), tempfile::tempdir().unwrap());
        let (count, fleet, tokens) = (
            nodes.len(),
            Fleet::start(nodes),
            directory.path().join("tokens"),
        );
        fs::write(directory.path().join("hosts"), fleet.hosts()).unwrap();
        fs::write(&tokens, format!("{ADMIN}\n{ANA} ana\n{BO} bo\n")).unwrap();
        fs::set_permissions(tokens, fs::Permissions::from_mode(0o600)).unwrap();
        let service = serve(&directory);
        service.await_states(&vec!["up"; count]);
        Self {
            fleet,
            service,
            directory,
        }
    }

    fn command(&self, token: &str, words: &str) -> Command {
        let mut command = rollcall_command();
        command
            .env("ROLLCALL_TOKEN", token)
            .env("ROLLCALL_FROM", &self.service.url)
            .args(words.split(' '));
        command
    }

    fn run(&self, token: &str, words: &str) -> Finished {
        finish(&mut self.command(token, words))
    }

    pub fn ask_as(&self, token: &str, line: &str, body: &str) -> Response {
        request(
            self.service.address,
            line,
            &[&format!("Authorization: Bearer {token}")],
            body,
        )
    }
}

fn typical(count: usize) -> Site {
    Site::new((0..count).map(|place| SimulatedNode::typical(place, count)))
}

#[test]
fn each_command_says_through_the_service_what_it_says_when_it_asks_the_nodes() {
    let site = typical(12);
    let (hosts, without) = (site.fleet.hosts(), format!("-x {}", site.fleet.name(0)));
    let formats = ["openmpi", "rankfile", "beomap", "pvm", "json", "xml"];
    let maps = formats.map(|format| {
        format!("map -n 70 --cores 2 --mem 1G --seed 1 --explain {without} --format {format}")
    });
    let others = [
        "status",
        "status --view gpu --format csv",
        "doctor",
        "map -n 9999 --format json",
        "map --gpus 4 -n 2",
        "map --where label.rack=='r9'",
    ];
    for words in maps.iter().map(String::as_str).chain(others) {
        let direct = rollcall(
            &words
                .split(' ')
                .chain(patiently(&hosts))
                .collect::<Vec<_>>(),
        );
        let served = site.run("", words);
        assert_eq!(
            (served.code, served.stdout, served.stderr),
            (direct.code, direct.stdout, direct.stderr),
            "{words}"
        );
    }
    let some = json(
        &site
            .run(
                "",
                &format!("show {},127.0.0.9 --format json", site.fleet.name(3)),
            )
            .success(),
    );
    assert_eq!(
        [&some["nodes"][0]["name"], &some["nodes"][1]["reason"]],
        [&json!(site.fleet.name(3)), &json!("no collector lists it")]
    );
    assert!(
        rollcall(&["status", "--from", "127.0.0.1:1"])
            .failure(1)
            .contains("connection refused; is `rollcall serve` running")
    );
}

#[test]
fn a_real_daemons_mounts_and_processes_come_on_demand_and_a_job_runs_from_the_service() {
    let (daemon, directory) = (
        Daemon::start(&mut rollcalld()),
        tempfile::tempdir().unwrap(),
    );
    let socket = directory.path().join("socket");
    let mut command = rollcall_command();
    command
        .args([
            "serve",
            "-w",
            &daemon.address.to_string(),
            "--timeout",
            "60s",
            "--state-dir",
        ])
        .arg(directory.path());
    let service = Served::start(command.arg("--socket").arg(&socket));
    service.await_states(&["up"]);
    let from = |words: &str| {
        finish(
            rollcall_command()
                .env("ROLLCALL_FROM", &socket)
                .env("ROLLCALL_SSH", "/no/ssh")
                .args(words.split(' ')),
        )
    };
    wait_until("the mounts", || {
        from("map --oversubscribe --mount /").code == Some(0)
    });
    wait_until("the processes", || {
        service.get("/v1/nodes?with=processes")["nodes"][0]["pids"]["processes"].is_array()
    });
    assert_eq!(service.get("/v1/nodes")["nodes"][0]["pids"], Value::Null);
    assert!(
        from("map --no-local")
            .failure(4)
            .contains("it is this machine")
    );
    let during = json(
        &from(&format!(
            "run --oversubscribe -- {} claims --format json",
            env!("CARGO_BIN_EXE_rollcall")
        ))
        .success(),
    );
    assert_eq!(
        (
            &during["claims"][0]["mine"],
            &service.get("/v1/claims")["claims"]
        ),
        (&json!(true), &json!([]))
    );
}

#[test]
fn a_change_needs_a_token_and_only_the_owner_or_an_admin_ends_it_also_after_a_restart() {
    let mut site = Site::new([SimulatedNode::up(4, 4.0), SimulatedNode::up(4, 4.0)]);
    let (first, drain) = (
        site.fleet.name(0),
        format!("drain {} --reason fans", site.fleet.name(0)),
    );
    assert!(
        site.run("", &drain)
            .failure(1)
            .contains("a change needs a token")
    );
    assert!(
        site.run("wrong", "map --claim 1h")
            .failure(1)
            .contains("does not know this token")
    );
    assert!(
        site.run(ANA, "drain 127.0.0.9 --reason typo")
            .failure(1)
            .contains("has no node '127.0.0.9'")
    );
    site.run(ANA, &drain).success();
    site.run(ANA, "map -n 4 --claim 1h").success();

    site.service.process.signal(rollcall_testbed::Signal::KILL);
    site.service.process.finish();
    site.service = serve(&site.directory);
    site.service.await_states(&["drained", "up"]);
    site.run("", "map").failure(3);
    let claim = site.service.get("/v1/claims")["claims"][0].take();
    let release = format!("claims --release {}", claim["id"].as_str().unwrap());
    for words in [&release, &format!("resume {first}")] {
        assert!(
            site.run(BO, words)
                .failure(1)
                .contains("it belongs to the user ana")
        );
    }
    assert_eq!(site.run(BO, "claims --release mine").stderr, "");
    assert!(
        site.run(ANA, "claims --release mine")
            .stderr
            .starts_with("released")
    );
    site.run(ADMIN, &format!("resume {first}")).success();
    site.run("", "map -n 8").success();

    fs::write(site.directory.path().join("tokens"), format!("{BO} bo\n")).unwrap();
    wait_until("the token to be taken away", || {
        site.ask_as(ANA, "DELETE /v1/claims/0", "").status == 401
    });
}

#[test]
fn callers_at_once_get_different_nodes_also_with_a_scheduler_of_their_own() {
    let site = Site::new(vec![SimulatedNode::up(1, 1.0); 12]);
    let first_that_fits =
        r#"n=$(grep -o '"name": *"127[^"]*"' | head -1); echo "{\"nodes\": [{$n, \"slots\": 1}]}""#;
    let taken: HashSet<_> = std::thread::scope(|scope| {
        let caller = |number| {
            let mut command = site.command(ANA, "map --claim 1h --format list");
            command.env("PATH", "/usr/bin:/bin").args(
                ["--scheduler", first_that_fits]
                    .iter()
                    .filter(|_| number < 3),
            );
            scope.spawn(move || {
                let mut again = || {
                    Some(finish(&mut command))
                        .filter(|it| !it.stderr.contains("others kept claiming"))
                };
                rollcall_testbed::wait_for("a claim", &mut again).success()
            })
        };
        (0..12)
            .map(caller)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|caller| caller.join().unwrap())
            .collect()
    });
    assert_eq!(taken.len(), 12);
    site.run(ANA, "map --claim 1h").failure(3);
}

#[test]
fn the_host_file_is_followed_and_a_wrong_one_changes_nothing() {
    let site = Site::new(vec![SimulatedNode::up(4, 4.0); 3]);
    let write = |text: &str| fs::write(site.directory.path().join("hosts"), text).unwrap();
    write(&format!(
        "{}\n{} slots=1\n",
        site.fleet.host(2),
        site.fleet.host(0)
    ));
    wait_until("the new list", || {
        site.run("", "map --all-cpus").stdout
            == format!(
                "{} slots=4\n{} slots=1\n",
                site.fleet.name(2),
                site.fleet.name(0)
            )
    });
    wait_until("the old connection to close", || {
        site.fleet.open_connections(1) == 0
    });
    assert_eq!(site.fleet.capabilities_sent(2), 1);
    write("n[1-");
    wait_until("the complaint", || {
        site.service.process.stderr().contains("the old hosts stay")
    });
    assert_eq!(
        (
            site.service.states().len(),
            site.service.metric("service_hosts_ok")
        ),
        (2, 0.0)
    );
}

#[test]
fn the_stream_tells_of_a_node_that_closes_falls_silent_and_returns() {
    let site = Site::new(vec![SimulatedNode::up(4, 4.0); 2]);
    let mut stream = TcpStream::connect(site.service.address).unwrap();
    stream
        .set_read_timeout(Some(rollcall_testbed::PATIENCE))
        .unwrap();
    stream
        .write_all(b"GET /v1/events HTTP/1.0\r\n\r\n")
        .unwrap();
    let mut events = BufReader::new(stream)
        .lines()
        .filter_map(|line| line.unwrap().strip_prefix("data: ").map(json));
    assert_eq!(events.next().unwrap()["nodes"].as_array().unwrap().len(), 2);
    for (behaviour, state) in [
        (Behaviour::HangUp, "down"),
        (Behaviour::Answer, "up"),
        (Behaviour::Silent, "late"),
        (Behaviour::Answer, "up"),
    ] {
        site.fleet.change(1, |node| node.behaviour = behaviour);
        let is_told = |node: &Value| node["name"] == site.fleet.name(1) && node["state"] == state;
        events
            .find(|event| event["nodes"].as_array().unwrap().iter().any(is_told))
            .unwrap();
        assert!(state == "up" || site.service.ask("POST /v1/map", r#"{"np": 8}"#).status == 409);
    }
}

#[test]
fn maps_are_served_while_a_thousand_nodes_go_and_come_and_subscribers_read_nothing() {
    let site = Site::new(vec![SimulatedNode::up(4, 4.0); 1000]);
    let unread = ["/v1/events", "/v1/nodes"]
        .repeat(4)
        .into_iter()
        .map(|path| {
            let mut stream = TcpStream::connect(site.service.address).unwrap();
            stream
                .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
                .unwrap();
            stream
        });
    let _unread: Vec<_> = unread.collect();
    for (behaviour, room) in [(Behaviour::HangUp, 4), (Behaviour::Answer, 4000)] {
        (1..1000).for_each(|place| {
            site.fleet
                .change(place, |node| node.behaviour = behaviour.clone())
        });
        wait_until("the backlog to drain", || {
            let answer = site.service.ask("POST /v1/map", r#"{"np": 9999}"#);
            assert_eq!(answer.status, 409, "{answer:?}");
            answer.json()["error"]["room"] == room
        });
    }
}

/// The part of JSON Schema that the file uses.
fn conforms(value: &Value, schema: &Value, file: &Value) -> bool {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let is_type = |name: &Value| match name.as_str().unwrap() {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        _ => value.is_null(),
    };
    let mut fields = schema["properties"].as_object().into_iter().flatten();
    schema["$ref"]
        .as_str()
        .is_none_or(|path| conforms(value, file.pointer(&path[1..]).unwrap(), file))
        && (schema["type"].is_null()
            || list("type").any(is_type)
            || schema["type"].is_string() && is_type(&schema["type"]))
        && (schema["enum"].is_null() || list("enum").any(|word| word == value))
        && (schema["anyOf"].is_null() || list("anyOf").any(|part| conforms(value, part, file)))
        && list("allOf").all(|part| conforms(value, part, file))
        && list("required").all(|key| value.get(key.as_str().unwrap()).is_some())
        && fields.all(|(key, field)| value.get(key).is_none_or(|own| conforms(own, field, file)))
        && value
            .as_array()
            .into_iter()
            .flatten()
            .all(|item| conforms(item, &schema["items"], file))
}

#[test]
fn every_route_answers_as_the_openapi_file_says() {
    let site = typical(12);
    let (file, name, mut tried) = (
        site.service.get("/openapi.json"),
        site.fleet.name(11),
        HashSet::new(),
    );
    let mut check = |method: &str, path: &str, parameter: &str, body: Value, status: u16| {
        let filled = path
            .split('/')
            .map(|part| {
                if part.starts_with('{') {
                    parameter
                } else {
                    part
                }
            })
            .collect::<Vec<_>>()
            .join("/");
        let answer = site.ask_as(
            ADMIN,
            &format!("{} {filled}", method.to_uppercase()),
            &body.to_string(),
        );
        let responses = &file["paths"][path][method]["responses"];
        let response = responses
            .get(status.to_string())
            .unwrap_or(&file["components"]["responses"]["Refused"]);
        let schema = &response["content"]["application/json"]["schema"];
        assert!(
            answer.status == status
                && (schema.is_null() || conforms(&answer.json(), schema, &file)),
            "{path}: {answer:?}"
        );
        assert!(schema.is_null() || !conforms(&json!(1), schema, &file));
        tried.insert(format!("{method} {path}"));
        answer
    };
    let id = check(
        "post",
        "/v1/claims",
        "",
        json!({"gpus": 1, "share_gpus": true, "note": "x"}),
        201,
    )
    .json()["claim"]
        .take();
    check(
        "post",
        "/v1/drains",
        "",
        json!({"hosts": name, "reason": "fans"}),
        201,
    );
    for path in [
        "/v1/nodes",
        "/v1/summary",
        "/v1/findings",
        "/v1/targets",
        "/v1/claims",
        "/v1/drains",
        "/healthz",
        "/metrics",
        "/openapi.json",
        "/",
    ] {
        check("get", path, "", json!({}), 200);
    }
    check("get", "/page/{file}", "main.js", json!({}), 200);
    check("get", "/v1/nodes/{name}", &name, json!({}), 200);
    check("get", "/v1/nodes/{name}", "127.0.0.9", json!({}), 404);
    for (body, status) in [
        (json!({"np": "2..4"}), 200),
        (json!({"np": 9999}), 409),
        (json!({"cores": -1}), 400),
    ] {
        check("post", "/v1/map", "", body, status);
    }
    check("post", "/v1/resume", "", json!({"hosts": name}), 200);
    check(
        "post",
        "/v1/claims/{id}/renew",
        id.as_str().unwrap(),
        json!({}),
        200,
    );
    [200, 404].into_iter().for_each(|status| {
        drop(check(
            "delete",
            "/v1/claims/{id}",
            id.as_str().unwrap(),
            json!({}),
            status,
        ))
    });
    // The stream has a test of its own.
    assert_eq!(
        tried.len() + 1,
        file["paths"]
            .as_object()
            .unwrap()
            .values()
            .map(|path| path.as_object().unwrap().len())
            .sum::<usize>()
    );

    let keys = file["components"]["schemas"]["Request"]["properties"]
        .as_object()
        .unwrap()
        .keys();
    for key in keys {
        let answer = site
            .service
            .ask("POST /v1/map", &json!({key: [[]]}).to_string());
        assert!(
            answer.status == 400
                && answer.body.contains(&format!("\"{key}: "))
                && !answer.body.contains("no such key"),
            "{answer:?}"
        );
    }
    let xml = request(
        site.service.address,
        &format!("GET /v1/nodes/{name}"),
        &["Accept: application/xml"],
        "",
    )
    .body;
    assert_eq!(
        rollcall_schemas::model::Cluster::from_xml(xml.as_bytes())
            .unwrap()
            .nodes[0]
            .name,
        name
    );
}

#[test]
fn an_expired_claim_comes_back_only_if_nobody_has_got_its_node_since() {
    let site = Site::new([SimulatedNode::up(4, 4.0)]);
    let brief = site
        .ask_as(ANA, "POST /v1/claims", r#"{"np": 4, "lasts_s": 0.2}"#)
        .json();
    let renew = || {
        wait_until("it to expire", || {
            site.service.get("/v1/claims")["claims"][0]["user"] != "ana"
        });
        site.ask_as(
            ANA,
            &format!("POST /v1/claims/{}/renew", brief["claim"].as_str().unwrap()),
            "",
        )
        .status
    };
    assert_eq!(renew(), 200);
    site.run(BO, "map -n 4 --claim 1h --wait 60s").success();
    assert_eq!(renew(), 404);
}

#[test]
fn a_host_that_it_does_not_have_is_unknown_and_its_drain_can_still_be_ended() {
    let site = Site::new(vec![SimulatedNode::up(4, 4.0); 2]);
    let gone = site.fleet.name(1);
    site.run(ANA, &format!("drain {gone} --reason fans"))
        .success();
    fs::write(site.directory.path().join("hosts"), site.fleet.host(0)).unwrap();
    site.service.await_states(&["up"]);
    assert!(
        site.run(ANA, &format!("resume {gone}"))
            .stderr
            .ends_with(": resumed\n")
    );
    assert!(
        site.run("", &format!("map -w {gone}"))
            .failure(3)
            .contains("no collector lists it")
    );
}
