//! Kills a NATS server and a collector, while several callers claim the same cores.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rollcall_testbed::{Behaviour, Served, wait_within};
use serde_json::{Value, json};

use crate::site::{NODES_PER_COLLECTOR, PATIENCE, Site, ask_as_admin, wait_until_up};

/// So many nodes of the first collector hang up while NATS is without its leader.
const FAILING_NODES: usize = 100;
const PAUSE_BETWEEN_CLAIMS: Duration = Duration::from_millis(500);
const CLAIMS_BEFORE_THE_KILL: usize = 6;
const CLAIMS_AFTER_THE_KILL: usize = 12;

/// What the callers have been granted.
#[derive(Default)]
struct Grants {
    ids: HashSet<String>,
    /// Each core by its node's name and its id.
    cores: HashSet<(String, u64)>,
    refusals: usize,
}

impl Grants {
    fn add(&mut self, reply: &Value) {
        self.ids.insert(reply["claim"].as_str().unwrap().to_owned());
        for node in reply["nodes"].as_array().unwrap() {
            let name = node["name"].as_str().unwrap();
            for core in node["core_ids"].as_array().unwrap() {
                let is_new = self.cores.insert((name.into(), core.as_u64().unwrap()));
                assert!(is_new, "core {core} of {name} is claimed twice");
            }
        }
    }
}

/// The callers are left the same nodes and pack them, so that they all want the same cores.
fn keep_claiming(service: &Served, body: &str, grants: &Mutex<Grants>, must_stop: &AtomicBool) {
    while !must_stop.load(Ordering::Relaxed) {
        let response = ask_as_admin(service, "POST /v1/claims", body);
        let mut grants = grants.lock().unwrap();
        if response.status == 201 {
            grants.add(&response.json());
        } else {
            assert!(matches!(response.status, 429 | 503), "{response:?}");
            grants.refusals += 1;
        }
        drop(grants);
        sleep(PAUSE_BETWEEN_CLAIMS);
    }
}

/// The nodes of one collector, in their order, as the reader has them.
fn nodes_of(site: &Site, collector: usize) -> Vec<Value> {
    let hosts = site.hosts_of(collector);
    let cluster = site.reader.get(&format!("/v1/nodes?hosts={hosts}"));
    cluster["nodes"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_none_is_up(nodes: &[Value]) {
    assert!(!nodes.is_empty());
    assert_eq!(nodes.iter().find(|node| node["state"] == "up"), None);
}

fn print_time_since(start: Instant, what: &str) {
    println!("| {what}, s | {:.0} |", start.elapsed().as_secs_f64());
}

/// A request for a claim among the second collector's nodes. It leaves out the others, since naming
/// the hosts would make a service copy all nodes, which a usual claim does not.
fn contested_claim(site: &Site) -> String {
    let others = (0..site.collectors.len()).filter(|index| *index != 1);
    let excluded: Vec<String> = others.map(|index| site.hosts_of(index)).collect();
    let claim = json!({
        "np": 4, "policy": "pack", "seed": 1, "exclude": excluded.join(","),
        "reasons": false, "lasts_s": 3600,
    });
    claim.to_string()
}

/// Kills the leader of the claims, the last collector and some nodes at once, and gives the time.
fn kill_amid_claims(site: &mut Site, grants: &Mutex<Grants>) -> Instant {
    let claim = contested_claim(site);
    let doomed_collector = site.collectors.pop();
    let must_stop = AtomicBool::new(false);
    let wait_for_grants = |count: usize| {
        wait_within(PATIENCE, "claims", || {
            (grants.lock().unwrap().ids.len() >= count).then_some(())
        });
    };

    thread::scope(|scope| {
        let services = [&site.reader, &site.collectors[1], &site.collectors[1]];
        for service in services {
            scope.spawn(|| keep_claiming(service, &claim, grants, &must_stop));
        }
        // The failures have a thread of their own, so that the callers stop even if it panics.
        let failures = scope.spawn(|| {
            wait_for_grants(CLAIMS_BEFORE_THE_KILL);
            let leader = site.nats.leader_of("rollcall_claims");
            let killed_at = Instant::now();
            site.nats.kill_server(leader);
            drop(doomed_collector);
            site.fleet.change(0..FAILING_NODES, &Behaviour::HangUp);

            // Each caller may have a claim that was granted before, and is not yet counted.
            let granted = grants.lock().unwrap().ids.len();
            wait_for_grants(granted + 4);
            print_time_since(
                killed_at,
                "From the death of the claims' leader to new claims",
            );
            wait_for_grants(granted + CLAIMS_AFTER_THE_KILL);
            killed_at
        });
        let outcome = failures.join();
        must_stop.store(true, Ordering::Relaxed);
        outcome.unwrap()
    })
}

pub fn kill_parts_while_claiming(site: &mut Site) {
    let last = site.collectors.len() - 1;
    assert!(last >= 2, "this needs three collectors");
    let grants = Mutex::new(Grants::default());
    let killed_at = kill_amid_claims(site, &grants);

    // Whatever NATS does, a page that is older than three intervals has no node that is up.
    let bound = 3 * site.interval + Duration::from_secs(1);
    sleep(bound.saturating_sub(killed_at.elapsed()));
    print_time_since(
        killed_at,
        "From the deaths to the check that no lost node is up",
    );
    assert_none_is_up(&nodes_of(site, last));
    assert_none_is_up(&nodes_of(site, 0)[..FAILING_NODES]);
    wait_until_up(&site.reader, last * NODES_PER_COLLECTOR - FAILING_NODES);
    check_that_no_claim_is_lost(&site.reader, &grants.into_inner().unwrap());

    let start = Instant::now();
    site.nats.start_stopped_servers();
    site.fleet.change(0..FAILING_NODES, &Behaviour::Answer);
    site.collectors.push(site.start_collector(last));
    wait_until_up(&site.reader, site.node_count);
    print_time_since(start, "From the return of all to a whole view");

    let leader = site.nats.leader_of("rollcall_nodes");
    let start = Instant::now();
    site.nats.kill_server(leader);
    site.fleet.change(0..FAILING_NODES, &Behaviour::HangUp);
    wait_until_up(&site.reader, site.node_count - FAILING_NODES);
    print_time_since(
        start,
        "From the death of the nodes' leader and some nodes to a right view",
    );
}

fn check_that_no_claim_is_lost(reader: &Served, grants: &Grants) {
    let listing = ask_as_admin(reader, "GET /v1/claims", "").json();
    let claims = listing["claims"].as_array().unwrap().iter();
    let stored: HashSet<&str> = claims.filter_map(|claim| claim["id"].as_str()).collect();
    for id in &grants.ids {
        assert!(stored.contains(id.as_str()), "the claim {id} is lost");
    }
    let granted = grants.ids.len();
    let refused = grants.refusals;
    println!("| Claims meanwhile | {granted} granted, {refused} refused |");
}
