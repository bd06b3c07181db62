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

/// The callers name the same nodes and pack them, so that they all want the same cores.
fn keep_claiming(service: &Served, body: &str, grants: &Mutex<Grants>, must_stop: &AtomicBool) {
    while !must_stop.load(Ordering::Relaxed) {
        let response = ask_as_admin(service, "POST /v1/claims", body);
        let mut grants = grants.lock().unwrap();
        if response.status == 201 {
            grants.add(&response.json());
        } else {
            grants.refusals += 1;
        }
        drop(grants);
        sleep(PAUSE_BETWEEN_CLAIMS);
    }
}

/// The names of those among `hosts` that the reader calls up.
fn names_up(reader: &Served, hosts: &str) -> HashSet<String> {
    let cluster = reader.get(&format!("/v1/nodes?hosts={hosts}"));
    let nodes = cluster["nodes"].as_array().unwrap().iter();
    let up = nodes.filter(|node| node["state"] == "up");
    up.map(|node| node["name"].to_string()).collect()
}

pub fn kill_parts_while_claiming(site: &mut Site) {
    let last = site.collectors.len() - 1;
    assert!(last >= 2, "this needs three collectors");
    let orphaned_nodes = site.node_count - last * NODES_PER_COLLECTOR;
    let orphaned_hosts = site.hosts_of(last);
    let doomed_collector = site.collectors.pop();
    // These are the nodes of the second collector.
    let claim = json!({
        "np": 4, "policy": "pack", "seed": 1, "hosts": site.hosts_of(1),
        "reasons": false, "lasts_s": 3600,
    });
    let claim = claim.to_string();
    let grants = Mutex::new(Grants::default());
    let must_stop = AtomicBool::new(false);
    let granted = || grants.lock().unwrap().ids.len();

    thread::scope(|scope| {
        for service in [&site.reader, &site.collectors[1], &site.collectors[1]] {
            scope.spawn(|| keep_claiming(service, &claim, &grants, &must_stop));
        }
        // The failures have a thread of their own, so that the callers stop even if it panics.
        let failures = scope.spawn(|| {
            wait_within(PATIENCE, "some claims", || {
                (granted() >= CLAIMS_BEFORE_THE_KILL).then_some(())
            });
            let leader = site.nats.leader_of("rollcall_claims");
            let start = Instant::now();
            site.nats.kill_server(leader);
            drop(doomed_collector);
            site.fleet.change(0..FAILING_NODES, &Behaviour::HangUp);

            // Three claims may have been granted, and not yet counted.
            let granted_at_kill = granted() + 3;
            wait_within(PATIENCE, "claims after the kill", || {
                (granted() > granted_at_kill).then_some(())
            });
            let seconds = start.elapsed().as_secs_f64();
            println!("| From the death of the claims' leader to four more claims, s | {seconds:.0} |");

            wait_until_up(&site.reader, site.node_count - orphaned_nodes - FAILING_NODES);
            let seconds = start.elapsed().as_secs_f64();
            println!("| From the death of it, a collector and {FAILING_NODES} nodes to a right view, s | {seconds:.0} |");
        });
        let outcome = failures.join();
        must_stop.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });

    assert_eq!(names_up(&site.reader, &orphaned_hosts), HashSet::new());
    let up_of_first = names_up(&site.reader, &site.hosts_of(0));
    assert!(up_of_first.len() <= NODES_PER_COLLECTOR - FAILING_NODES);
    check_that_no_claim_is_lost(&site.reader, &grants.into_inner().unwrap());

    let start = Instant::now();
    site.fleet.change(0..FAILING_NODES, &Behaviour::Answer);
    site.collectors.push(site.start_collector(last));
    wait_until_up(&site.reader, site.node_count);
    let seconds = start.elapsed().as_secs_f64();
    println!(
        "| From the return of the collector and the nodes to a whole view, s | {seconds:.0} |"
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
