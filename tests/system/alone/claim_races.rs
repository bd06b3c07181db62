//! Many callers ask at once for more than there is. Nothing is given twice, and nothing is left
//! idle that a refused caller could have had.
//!
//! `ROLLCALL_RACE_ROUNDS=20` gives every race that many rounds, as after a change to the claims.

use std::collections::BTreeSet;

use rollcall_testbed::{Account, Running, assert_contains, wait_until};

use crate::claims::fixtures::{Gate, GpuLab, Rank, Reporter};
use crate::common::ROLLCALL;

const CALLERS: usize = 40;
/// Each lab has room for this many ranks, whichever of the requests below they make.
const PLACES: usize = 16;
/// A round starts some hundred processes, and takes 7 to 14 s on two cores.
const ROUNDS: usize = 20;
/// The rounds of a test that varies only what is asked for, who calls, or what reports the nodes.
const FEW_ROUNDS: usize = 3;

/// What each caller of a round asks for.
#[derive(Debug, Clone, Copy)]
struct Request {
    flags: &'static str,
    /// The job has one rank on each of this many nodes.
    nodes: usize,
}

const CARD: Request = Request {
    flags: "--gpus 1",
    nodes: 1,
};
const CORES: Request = Request {
    flags: "--cores 2",
    nodes: 1,
};
const MEMORY: Request = Request {
    flags: "--mem 2G",
    nodes: 1,
};
const CARDS_ON_TWO_NODES: Request = Request {
    flags: "--gpus 1 -n 2 --per-node 1",
    nodes: 2,
};

fn lab(reporter: Reporter, hosts: usize) -> GpuLab {
    GpuLab::new(reporter, hosts, PLACES / hosts)
}

/// Starts each user's command, and lets all go at the same moment.
fn start_together(site: &GpuLab, commands: &[(Account<'_>, String)]) -> Vec<Running> {
    let start = Gate::closed(&site.lab);
    let mut callers = Vec::new();
    for (user, command) in commands {
        let script = format!(
            "echo ready >&2
             flock -s {} true
             exec {command}",
            start.name
        );
        callers.push(user.start(&script));
    }
    for caller in &mut callers {
        caller.wait_for_log("ready");
    }
    start.open();
    callers
}

/// Runs one round. The jobs hold what they have got until every caller has its answer.
fn race(site: &GpuLab, users: [Account<'_>; 2], request: Request) {
    let hosts = &site.lab.network.hosts;
    let end = Gate::closed(&site.lab);
    let run = format!(
        "rollcall run {} {} -- bash rank.sh {}",
        site.flags_for(&format!("n[1-{}]", hosts.len())),
        request.flags,
        end.name
    );
    let users = users.into_iter().cycle().take(CALLERS);
    let commands: Vec<_> = users.map(|user| (user, run.clone())).collect();
    let mut callers = start_together(site, &commands);
    for caller in &mut callers {
        wait_until("an answer", || {
            Rank::all_of(caller).len() == request.nodes || !caller.is_alive()
        });
    }

    let mut ranks = Vec::new();
    let mut granted = Vec::new();
    let mut refusals = BTreeSet::new();
    for mut caller in callers {
        if caller.is_alive() {
            ranks.extend(Rank::all_of(&caller));
            granted.push(caller);
        } else {
            let refused = caller.finish();
            assert_eq!(refused.stdout, "", "a refused job has run: {refused:#?}");
            refusals.insert(refused.failure(125));
        }
    }

    let places_per_host = PLACES / hosts.len();
    let mut hosts_with_room = 0;
    for host in hosts {
        let taken = ranks.iter().filter(|rank| rank.node == host.name).count();
        assert!(taken <= places_per_host, "overbooked: {ranks:?}");
        if taken < places_per_host {
            hosts_with_room += 1;
        }
    }
    assert!(
        hosts_with_room < request.nodes,
        "room was left beside {ranks:?}, in spite of {refusals:#?}"
    );
    for refusal in &refusals {
        assert_contains(refusal, "cannot be placed now");
    }

    // A rank that shares its card with another has failed.
    end.open();
    for mut caller in granted {
        caller.finish().success();
    }
}

fn race_in_rounds(site: &GpuLab, users: [Account<'_>; 2], request: Request, rounds: usize) {
    let at_least = match std::env::var("ROLLCALL_RACE_ROUNDS") {
        Ok(number) => number.parse().expect("a number of rounds"),
        Err(_) => 0,
    };
    for round in 1..=rounds.max(at_least) {
        println!("round {round} of {request:?}");
        race(site, users, request);
    }
}

fn race_of_two_users(site: &GpuLab, request: Request, rounds: usize) {
    race_in_rounds(site, [site.ana(), site.ben()], request, rounds);
}

#[test]
fn two_users_race_for_cards() {
    race_of_two_users(&lab(Reporter::Ssh, 2), CARD, ROUNDS);
}

#[test]
fn two_users_race_for_cores() {
    race_of_two_users(&lab(Reporter::Ssh, 2), CORES, FEW_ROUNDS);
}

#[test]
fn two_users_race_for_memory() {
    race_of_two_users(&lab(Reporter::Ssh, 2), MEMORY, FEW_ROUNDS);
}

#[test]
fn jobs_of_several_nodes_race_and_get_all_or_none() {
    race_of_two_users(&lab(Reporter::Ssh, 4), CARDS_ON_TWO_NODES, FEW_ROUNDS);
}

#[test]
fn two_users_race_on_nodes_with_daemons() {
    let site = lab(Reporter::Daemon, 4);
    for request in [CARD, CORES, MEMORY, CARDS_ON_TWO_NODES] {
        race_of_two_users(&site, request, 2);
    }
}

#[test]
fn two_users_race_on_nodes_whose_daemons_report_no_claims() {
    let site = lab(Reporter::DaemonWithoutClaims, 4);
    for request in [CARD, CORES, MEMORY, CARDS_ON_TWO_NODES] {
        race_of_two_users(&site, request, 1);
    }
}

#[test]
fn one_user_races_from_two_machines() {
    let site = lab(Reporter::Ssh, 2);
    let workstation = site.host("n1");
    site.lab.furnish_homes(workstation, ROLLCALL);
    let users = [site.ana(), site.ana().on(workstation)];
    race_in_rounds(&site, users, CARD, FEW_ROUNDS);
}

#[test]
fn waiting_jobs_whose_nodes_overlap_in_a_ring_all_get_their_turn() {
    let site = GpuLab::new(Reporter::Ssh, 3, 1);
    let mut commands = Vec::new();
    for user in [site.ana(), site.ben()].repeat(2) {
        for (nodes, ranks) in [("n[1,2]", 2), ("n[2,3]", 2), ("n[3,1]", 2), ("n[1-3]", 3)] {
            let flags = site.flags_for(nodes);
            let run = format!("rollcall run {flags} -n {ranks} --gpus 1 --wait 10m");
            commands.push((user, format!("{run} -- bash rank.sh /dev/null")));
        }
    }
    for mut caller in start_together(&site, &commands) {
        caller.finish().success();
    }
}
