//! Two collectors and a real NATS cluster of three, on loopback.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Mutex;

use rollcall_testbed::{
    Finished, Fleet, Running, Served, SimulatedNode, finish, free_port, wait_for, wait_until,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{ROLLCALL, ROLLCALLD};

struct Nats {
    /// For clients, for routes, and for monitoring.
    ports: Vec<[u16; 3]>,
    servers: Vec<Option<Running>>,
    directory: TempDir,
}

impl Nats {
    fn new(count: usize) -> Self {
        let ports = (0..count).map(|_| [(); 3].map(|()| free_port())).collect();
        let mut nats = Self {
            ports,
            servers: (0..count).map(|_| None).collect(),
            directory: tempfile::tempdir().unwrap(),
        };
        (0..count).for_each(|place| nats.start(place));
        nats
    }

    fn start(&mut self, place: usize) {
        let [client, route, monitor] = self.ports[place];
        let routes: Vec<_> = self
            .ports
            .iter()
            .map(|ports| format!("nats://127.0.0.1:{}", ports[1]))
            .collect();
        let cluster = format!(
            "--cluster_name test --cluster nats://127.0.0.1:{route} --routes {}",
            routes.join(",")
        );
        let flags = format!(
            "-a 127.0.0.1 -p {client} -m {monitor} -n s{place} -js -sd s{place} --user ana --pass se/cret"
        );
        let words = flags
            .split(' ')
            .chain(cluster.split(' ').filter(|_| routes.len() > 1));
        let server = Running::start(
            Command::new("/usr/sbin/nats-server")
                .args(words)
                .current_dir(&self.directory),
        );
        wait_until("NATS", || server.stderr().contains("Server is ready"));
        self.servers[place] = Some(server);
    }

    fn url(&self) -> String {
        self.ports
            .iter()
            .map(|ports| format!("nats://ana:se%2Fcret@127.0.0.1:{}", ports[0]))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The server that leads the bucket of claims.
    fn leader(&self) -> usize {
        wait_for("a leader", || {
            let told = finish(Command::new("curl").args([
                "-s",
                &format!("127.0.0.1:{}/jsz?streams=1", self.ports[0][2]),
            ]));
            let told: Value = serde_json::from_str(&told.success()).unwrap();
            let streams = told["account_details"][0]["stream_detail"]
                .as_array()?
                .clone();
            streams
                .iter()
                .find(|stream| stream["name"] == "KV_rollcall_claims")?["cluster"]["leader"]
                .as_str()?[1..]
                .parse()
                .ok()
        })
    }

    fn collector(&self, name: &str, fleet: &Fleet) -> Served {
        let mut command = Command::new(ROLLCALL);
        command.args([
            "serve",
            "-w",
            &fleet.hosts(),
            "--publish",
            &self.url(),
            "--name",
            name,
            "--socket",
            name,
        ]);
        let service = Served::start(command.current_dir(&self.directory));
        wait_until("the collector to publish", || {
            service.process.stderr().contains("INFO publishing")
        });
        service
    }

    fn run(&self, from: &str, words: &str) -> Finished {
        finish(
            Command::new(ROLLCALL)
                .args(words.split(' '))
                .args(["--from", from])
                .current_dir(&self.directory),
        )
    }
}

fn fleet(count: usize) -> Fleet {
    let named = |_| SimulatedNode {
        hostname: Some(format!("n{}", fastrand::u64(..))),
        ..SimulatedNode::up(1, 1.0)
    };
    Fleet::start((0..count).map(named))
}

#[test]
fn no_claim_is_granted_twice_or_lost_while_a_server_and_then_a_collector_die_and_the_view_heals() {
    let (mut nats, fleets) = (Nats::new(3), [fleet(300), fleet(20)]);
    let (_east, west) = (
        nats.collector("east", &fleets[0]),
        nats.collector("west", &fleets[1]),
    );
    let (url, some) = (
        nats.url(),
        format!(
            "{},{}",
            fleets[1].hosts(),
            (0..40)
                .map(|place| fleets[0].name(place))
                .collect::<Vec<_>>()
                .join(",")
        ),
    );
    let all = Served::start(Command::new(ROLLCALL).args(["serve", "--from", &url]));
    all.await_states(&["up"; 320]);

    // All want the same sixty cores: two callers go to NATS, and two to the collectors.
    let (granted, directory) = (Mutex::new(Vec::new()), nats.directory.path().to_owned());
    let count = || granted.lock().unwrap().len();
    std::thread::scope(|scope| {
        for from in [&url, &url, "unix:east", "unix:west"] {
            let mut command = Command::new(ROLLCALL);
            command
                .args([
                    "map", "--claim", "1h", "--format", "list", "-w", &some, "--from", from,
                ])
                .current_dir(&directory);
            let granted = &granted;
            scope.spawn(move || {
                wait_until("all to be claimed", || {
                    let claim = Some(finish(&mut command)).filter(|it| it.code == Some(0));
                    let mut granted = granted.lock().unwrap();
                    granted.extend(claim.map(|it| {
                        (
                            it.stdout,
                            it.stderr.split_once("--release ").unwrap().1[..10].to_owned(),
                        )
                    }));
                    granted.len() >= 60
                });
            });
        }
        wait_until("some claims", || count() >= 10);
        let leader = nats.leader();
        nats.servers[leader] = None;
        assert!(count() < 60, "the server was killed too late to matter");
    });
    let granted = granted.into_inner().unwrap();
    assert_eq!(
        (
            granted.len(),
            granted
                .iter()
                .map(|(node, _)| node)
                .collect::<HashSet<_>>()
                .len()
        ),
        (60, 60)
    );
    let ids = || -> HashSet<String> {
        let claims = wait_for("the claims", || {
            all.get("/v1/claims")["claims"].as_array().cloned()
        });
        claims
            .iter()
            .map(|claim| claim["id"].as_str().unwrap().into())
            .collect()
    };
    let expected: HashSet<_> = granted.into_iter().map(|(_, id)| id).collect();
    assert_eq!(ids(), expected);

    drop(west);
    all.await_states(&[["up"; 300].as_slice(), &["late"; 20]].concat());
    assert!(
        nats.run(&url, "status")
            .success()
            .contains("its collector west is silent")
    );
    assert_eq!(
        nats.run(&url, "map --all-cpus --format list")
            .success()
            .lines()
            .count(),
        260
    );
    assert_eq!(ids(), expected);

    nats.start(nats.servers.iter().position(Option::is_none).unwrap());
    let _west = nats.collector("west", &fleets[1]);
    all.await_states(&["up"; 320]);
    assert_eq!(
        nats.run(&url, "map --all-cpus --format list")
            .success()
            .lines()
            .count(),
        260
    );
}

#[test]
fn drains_are_shared_and_outlast_nats_and_a_retired_collector_leaves_the_view() {
    let (mut nats, fleets) = (Nats::new(1), [fleet(2), fleet(1)]);
    let (east, west, url) = (
        nats.collector("east", &fleets[0]),
        nats.collector("west", &fleets[1]),
        nats.url(),
    );
    let all = Served::start(Command::new(ROLLCALL).args(["serve", "--from", &url]));
    all.await_states(&["up"; 3]);
    nats.run(&url, &format!("drain {} --reason fans", fleets[0].name(1)))
        .success();
    east.await_states(&["up", "drained"]);

    nats.servers[0] = None;
    all.await_states(&["late"; 3]);
    let said = nats.run(&url, "status").failure(1);
    assert!(
        said.contains("cannot connect") && !said.contains("cret"),
        "{said}"
    );
    nats.start(0);
    all.await_states(&["up", "drained", "up"]);

    drop(west);
    finish(Command::new(ROLLCALL).args(["serve", "--publish", &url, "--name", "west", "--retire"]))
        .success();
    nats.run("unix:east", &format!("resume {}", fleets[0].name(1)))
        .success();
    all.await_states(&["up"; 2]);
}

#[test]
fn the_daemon_has_no_nats_in_it() {
    let has = |program: &str| {
        finish(Command::new("grep").args(["-qF", "$JS.API", program])).code == Some(0)
    };
    assert_eq!([ROLLCALL, ROLLCALLD].map(has), [true, false]);
}

#[test]
fn the_view_heals_when_nats_returns_empty_and_two_collectors_of_one_name_say_so() {
    let (mut nats, fleet) = (Nats::new(1), fleet(2));
    let (east, url) = (nats.collector("east", &fleet), nats.url());
    let all = Served::start(Command::new(ROLLCALL).args(["serve", "--from", &url]));
    all.await_states(&["up"; 2]);
    nats.servers[0] = None;
    all.await_states(&["late"; 2]);
    std::fs::remove_dir_all(nats.directory.path().join("s0")).unwrap();
    nats.start(0);
    wait_until("the nodes and their cores", || {
        all.ask("POST /v1/map", r#"{"np": 2}"#).status == 200
    });
    assert!(
        nats.run(&url, "drain 127.0.0.9 --reason typo")
            .failure(1)
            .contains("has no node")
    );

    let _twin = Served::start(Command::new(ROLLCALL).args([
        "serve",
        "-w",
        "127.0.0.1:1024",
        "--publish",
        &url,
        "--name",
        "east",
    ]));
    wait_until("the complaint", || {
        east.process
            .stderr()
            .contains("another collector has the name east")
    });
}
