//! Collectors that publish to real NATS servers, on loopback.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Mutex;

use rollcall_testbed::{
    Finished, Fleet, NatsCluster, Served, SimulatedNode, assert_contains, finish, wait_for,
    wait_until,
};

use crate::common::{ROLLCALL, ROLLCALLD};

/// A NATS cluster, and the programs that use it.
struct Nats {
    cluster: NatsCluster,
}

impl Nats {
    fn start(server_count: usize) -> Self {
        Self {
            cluster: NatsCluster::start(server_count),
        }
    }

    /// Starts a service that publishes the nodes of `fleet`. It also answers at `unix:NAME`.
    fn start_collector(&self, name: &str, fleet: &Fleet) -> Served {
        let mut command = Command::new(ROLLCALL);
        command.args([
            "serve",
            "-w",
            &fleet.hosts(),
            "--publish",
            &self.cluster.url(),
        ]);
        command.args(["--name", name, "--socket", name]);
        let mut collector = Served::start(command.current_dir(&self.cluster.directory));
        collector.process.wait_for_log("INFO publishing");
        collector
    }

    /// Starts a service that reads the nodes of all collectors from NATS.
    fn start_reader(&self) -> Served {
        Served::start(Command::new(ROLLCALL).args(["serve", "--from", &self.cluster.url()]))
    }

    /// A `rollcall` command that asks `from`. The arguments are split at spaces.
    fn command(&self, from: &str, arguments: &str) -> Command {
        let mut command = Command::new(ROLLCALL);
        command.args(arguments.split(' ')).args(["--from", from]);
        command.current_dir(&self.cluster.directory);
        command
    }

    /// Runs a `rollcall` command that asks NATS itself.
    fn rollcall(&self, arguments: &str) -> Finished {
        finish(&mut self.command(&self.cluster.url(), arguments))
    }

    fn count_free_cores(&self) -> usize {
        let cores = self.rollcall("map --all-cpus --format list").success();
        cores.lines().count()
    }
}

/// Nodes of one free core each. Their host names are random, so two fleets share none.
fn one_core_nodes(count: usize) -> Fleet {
    Fleet::start((0..count).map(|_| SimulatedNode {
        hostname: Some(format!("n{}", fastrand::u64(..))),
        ..SimulatedNode::up(1, 1.0)
    }))
}

/// How many cores the callers compete for.
const CONTESTED_CORES: usize = 60;

/// A claim on one core that a caller was granted.
struct Grant {
    node: String,
    claim_id: String,
}

/// Runs `map` again and again, until all callers together hold every contested core.
fn claim_until_none_is_left(mut map: Command, grants: &Mutex<Vec<Grant>>) {
    wait_until("all to be claimed", || {
        let attempt = finish(&mut map);
        let mut grants = grants.lock().unwrap();
        if attempt.code == Some(0) {
            let (_, from_id) = attempt.stderr.split_once("--release ").unwrap();
            grants.push(Grant {
                claim_id: from_id[..10].to_owned(),
                node: attempt.stdout,
            });
        }
        grants.len() >= CONTESTED_CORES
    });
}

/// Lets four callers compete for the cores of `hosts`, and kills the leader of the claims while
/// they do. Returns what they were granted.
fn compete_while_the_leader_dies(nats: &mut Nats, hosts: &str) -> Vec<Grant> {
    let url = nats.cluster.url();
    let arguments = format!("map --claim 1h --format list -w {hosts}");
    let grants = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        // Two callers go to NATS itself, and two go to the collectors.
        for from in [&url, &url, "unix:east", "unix:west"] {
            let map = nats.command(from, &arguments);
            scope.spawn(|| claim_until_none_is_left(map, &grants));
        }
        wait_until("some claims", || grants.lock().unwrap().len() >= 10);
        let leader = nats.cluster.leader_of("rollcall_claims");
        nats.cluster.kill_server(leader);
        let granted = grants.lock().unwrap().len();
        assert!(
            granted < CONTESTED_CORES,
            "the server was killed too late to matter"
        );
    });
    grants.into_inner().unwrap()
}

fn claim_ids(service: &Served) -> HashSet<String> {
    let claims = wait_for("the claims", || {
        service.get("/v1/claims")["claims"].as_array().cloned()
    });
    claims
        .iter()
        .map(|claim| claim["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn no_claim_is_granted_twice_or_lost_while_a_server_and_then_a_collector_die_and_the_view_heals() {
    let mut nats = Nats::start(3);
    let east_nodes = one_core_nodes(300);
    let west_nodes = one_core_nodes(20);
    let _east = nats.start_collector("east", &east_nodes);
    let west = nats.start_collector("west", &west_nodes);
    let reader = nats.start_reader();
    reader.await_states(&["up"; 320]);

    // The callers want all 20 nodes of the west, and 40 of the east.
    let mut contested = vec![west_nodes.hosts()];
    contested.extend((0..40).map(|index| east_nodes.name(index)));
    let grants = compete_while_the_leader_dies(&mut nats, &contested.join(","));
    let claimed_nodes: HashSet<&String> = grants.iter().map(|grant| &grant.node).collect();
    assert_eq!(grants.len(), CONTESTED_CORES);
    assert_eq!(claimed_nodes.len(), CONTESTED_CORES);
    let granted_ids: HashSet<String> = grants.into_iter().map(|grant| grant.claim_id).collect();
    assert_eq!(claim_ids(&reader), granted_ids);

    // A collector dies. Its nodes are late, and all claims stay.
    drop(west);
    reader.await_states(&[["up"; 300].as_slice(), &["late"; 20]].concat());
    let status = nats.rollcall("status").success();
    assert_contains(&status, "its collector west is silent");
    assert_eq!(nats.count_free_cores(), 260);
    assert_eq!(claim_ids(&reader), granted_ids);

    // The server and the collector return. The nodes of the west are up again, and still claimed.
    nats.cluster.start_stopped_servers();
    let _west = nats.start_collector("west", &west_nodes);
    reader.await_states(&["up"; 320]);
    assert_eq!(nats.count_free_cores(), 260);
}

#[test]
fn drains_are_shared_and_outlast_nats_and_a_retired_collector_leaves_the_view() {
    let mut nats = Nats::start(1);
    let east_nodes = one_core_nodes(2);
    let west_nodes = one_core_nodes(1);
    let east = nats.start_collector("east", &east_nodes);
    let west = nats.start_collector("west", &west_nodes);
    let reader = nats.start_reader();
    reader.await_states(&["up"; 3]);

    let node = east_nodes.name(1);
    nats.rollcall(&format!("drain {node} --reason fans"))
        .success();
    east.await_states(&["up", "drained"]);

    nats.cluster.kill_server(0);
    reader.await_states(&["late"; 3]);
    let message = nats.rollcall("status").failure(1);
    assert_contains(&message, "cannot connect");
    assert!(!message.contains("cret"), "the password shows: {message}");
    nats.cluster.start_server(0);
    reader.await_states(&["up", "drained", "up"]);

    drop(west);
    let mut retire = Command::new(ROLLCALL);
    retire.args(["serve", "--publish", &nats.cluster.url()]);
    finish(retire.args(["--name", "west", "--retire"])).success();
    finish(&mut nats.command("unix:east", &format!("resume {node}"))).success();
    reader.await_states(&["up"; 2]);
}

#[test]
fn a_confirmation_names_the_nodes_that_hold_a_claim_until_the_next_replaces_it() {
    let nats = Nats::start(1);
    let nodes = one_core_nodes(2);
    let east = nats.start_collector("east", &nodes);
    east.await_states(&["up"; 2]);
    finish(&mut nats.command("unix:east", "map -n 2 --claim 1h")).success();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = rollcall_client::Client::from_url(&nats.cluster.url()).unwrap();
    let store = client.claims();
    let only_claim = || runtime.block_on(store.list()).unwrap().claims.remove(0);
    for on_nodes in [vec![nodes.name(1)], Vec::new()] {
        let id = only_claim().id;
        runtime.block_on(store.confirm(&id, &on_nodes)).unwrap();
        let mut parts = only_claim().nodes;
        parts.retain(|part| part.held_by_node);
        let names: Vec<_> = parts.into_iter().map(|part| part.name).collect();
        assert_eq!(names, on_nodes);
    }
}

/// Whether a program holds the subject of JetStream's interface.
fn mentions_jetstream(program: &str) -> bool {
    finish(Command::new("grep").args(["-qF", "$JS.API", program])).code == Some(0)
}

#[test]
fn the_daemon_has_no_nats_in_it() {
    assert!(mentions_jetstream(ROLLCALL));
    assert!(!mentions_jetstream(ROLLCALLD));
}

#[test]
fn the_view_heals_when_nats_returns_empty_and_two_collectors_of_one_name_say_so() {
    let mut nats = Nats::start(1);
    let nodes = one_core_nodes(2);
    let east = nats.start_collector("east", &nodes);
    let reader = nats.start_reader();
    reader.await_states(&["up"; 2]);

    nats.cluster.kill_server(0);
    reader.await_states(&["late"; 2]);
    std::fs::remove_dir_all(nats.cluster.directory.path().join("s0")).unwrap();
    nats.cluster.start_server(0);
    wait_until("the nodes and their cores", || {
        reader.ask("POST /v1/map", r#"{"np": 2}"#).status == 200
    });
    let refusal = nats.rollcall("drain 127.0.0.9 --reason typo").failure(1);
    assert_contains(&refusal, "has no node");

    let mut namesake = Command::new(ROLLCALL);
    namesake.args(["serve", "-w", "127.0.0.1:1024"]);
    namesake.args(["--publish", &nats.cluster.url(), "--name", "east"]);
    let _namesake = Served::start(&mut namesake);
    wait_until("the complaint", || {
        let log = east.process.stderr();
        log.contains("another collector has the name east")
    });
}

#[test]
fn a_node_that_moves_to_another_page_never_leaves_a_readers_view() {
    let nats = Nats::start(1);
    let fleet = one_core_nodes(251);
    let start_collector = |hosts: &str| {
        let mut command = Command::new(ROLLCALL);
        command.args(["serve", "-w", hosts, "--publish", &nats.cluster.url()]);
        Served::start(command.args(["--name", "rack", "--interval", "10s"]))
    };
    let collector = start_collector(&fleet.hosts());
    let reader = nats.start_reader();
    reader.await_states(&["up"; 251]);

    // The last node is alone on the second page, and then alone on the first.
    drop(collector);
    let _collector = start_collector(&fleet.host(250));
    wait_until("the shorter list", || {
        let summary = reader.get("/v1/summary");
        let nodes = summary["nodes"].as_array().unwrap();
        assert!(nodes.iter().any(|node| node["name"] == fleet.name(250)));
        nodes.len() == 1
    });
}
