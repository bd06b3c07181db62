//! How the claims that nodes report count and show, alone and beside those of a store.

use std::fs;

use rollcall_client::store::{Lease, Store};
use rollcall_client::{Client, Error, Options, Request, blocking};
use rollcall_testbed::{Behaviour, finish, wait_until};
use serde_json::json;

use crate::fixtures::client::PATH_WITHOUT_SLURM;
use crate::fixtures::lab::{Lab, idle_node};
use crate::fixtures::served_fleet::{ANA, BO, NO_TOKEN, ServedFleet};
use crate::fixtures::text::{
    assert_contains, assert_ends_with, assert_lacks, items, parse_json, string,
};

/// A job of another user's that holds 6 cores and 3 cards of the first node, and uses none yet.
const ANAS_JOB: &str = "<claim id='a1' user='ana' name='train' cores='6' core_ids='0-5' age_s='5'
                               gpus='GPU-0-0 GPU-0-1 GPU-0-2'/>";

/// A node's report of the claim `id`, for 2 cores.
fn two_cores(id: &str) -> String {
    format!("<claim id='{id}' user='ana' cores='2' age_s='1'/>")
}

/// Claims 2 cores on each node as `run` does: in the store, on the nodes, and confirmed.
fn start_job(lab: &Lab, nodes: usize) -> String {
    let client = Client::new(lab.fleet.hosts().parse().unwrap(), Options::default());
    let store = Store::at(lab.store.path());
    let client = client.store(store.clone());
    let request = Request::new(nodes as u32).cores(2).per_node(1);
    let lease = Lease::for_a_job();
    let names: Vec<_> = (0..nodes).map(|index| lab.fleet.name(index)).collect();

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (_, claim) = client.claim(&request, lease).await.unwrap();
        for index in 0..nodes {
            lab.report_claims(index, &two_cores(&claim.id));
        }
        store.confirm(&claim.id, &names).await.unwrap();
        claim.id
    })
}

#[test]
fn a_nodes_claim_counts_with_an_empty_store_and_a_refusal_names_its_user() {
    let lab = Lab::new(1);
    lab.report_claims(0, ANAS_JOB);

    assert_contains(&lab.run("status").success(), "claimed: 6 cores");
    let placement = parse_json(&lab.run("map --gpus 1 --format json").success());
    assert_eq!(placement["nodes"][0]["gpus"], json!(["GPU-0-3"]));
    assert_eq!(placement["nodes"][0]["core_ids"], json!([6]));

    let refusal = lab.run("map --gpus 2 --claim 1h").failure(3);
    assert_contains(&refusal, "1 of 4 GPUs free, 2 asked; held by ana\n");
    let refusal = lab.run("map --cores 3").failure(3);
    assert_contains(&refusal, "(6 claimed), 3 asked; held by ana\n");
}

#[test]
fn a_nodes_claim_counts_in_a_live_view_until_it_ends() {
    let lab = Lab::new(1);
    lab.report_claims(0, ANAS_JOB);
    let client = Client::new(lab.fleet.hosts().parse().unwrap(), Options::default());
    let client = blocking::Client::new(client.store(Store::at(lab.store.path())));
    let client = client.unwrap().live().unwrap();

    let request = Request::new(3);
    assert!(matches!(client.map(&request), Err(Error::NoFit(no_fit)) if no_fit.room == 2));
    lab.report_claims(0, "");
    wait_until("room", || client.map(&request).is_ok());
}

#[test]
fn a_node_that_cannot_read_its_claims_gets_no_job() {
    let lab = Lab::new(1);
    let gap = "<unavailable source='claims' code='failed' reason='the table is closed'/>";
    lab.report_claims(0, gap);
    assert_contains(&lab.run("map").failure(3), "the table is closed");
    assert_contains(&lab.run("claims").stderr, "the table is closed");
}

#[test]
fn inside_a_batch_job_only_the_claims_made_in_it_count() {
    let lab = Lab::new(1);
    let in_the_job = |line: &str| {
        let mut command = lab.command(line);
        command
            .env("PATH", PATH_WITHOUT_SLURM)
            .env("SLURM_JOB_ID", "7")
            .env("SLURM_JOB_NODELIST", lab.fleet.name(0))
            .env("SLURM_JOB_CPUS_PER_NODE", "8");
        finish(&mut command)
    };
    let room = || {
        let placement = in_the_job("map -n 1..8 --format json").success();
        parse_json(&placement)["nodes"][0]["slots"]
            .as_u64()
            .unwrap()
    };
    let whole_room = room();
    lab.report_claims(0, ANAS_JOB);
    assert_eq!(room(), whole_room);

    // A stored claim shows how the job's own claims are marked.
    in_the_job("map --claim 1h").success();
    let files = fs::read_dir(lab.store.path()).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    let record = paths.find(|path| path.extension() == Some("json".as_ref()));
    let record = parse_json(&fs::read_to_string(record.unwrap()).unwrap());
    let allocation = string(&record["allocation"]);
    let own = format!("<claim id='b2' user='bo' cores='1' allocation='{allocation}'/>");
    lab.report_claims(0, &format!("{ANAS_JOB}{own}"));
    assert_eq!(room(), whole_room - 2);

    let refusal = in_the_job(&format!("map --cores {whole_room}")).failure(3);
    assert_contains(&refusal, "held by bo\n");
}

#[test]
fn a_service_counts_its_nodes_claims_and_its_own_also_for_a_scheduler() {
    let site = ServedFleet::new(vec![idle_node(0, ANAS_JOB)]);
    site.run(BO, "map --claim 1h").success();

    assert_contains(&site.run(NO_TOKEN, "status").success(), "claimed: 7 cores");
    for line in ["map -n 2", "map -n 2 --scheduler false"] {
        assert_contains(&site.run(NO_TOKEN, line).failure(3), "there is room for 1");
    }
    let listing = parse_json(&site.run(BO, "claims --format json").success());
    let users: Vec<_> = items(&listing["claims"])
        .iter()
        .map(|claim| string(&claim["user"]))
        .collect();
    assert_eq!(users, ["bo", "ana"]);
}

#[test]
fn through_a_service_only_a_claims_owner_can_replace_it() {
    let site = ServedFleet::idle(1);
    let claim_all = |token, body: &str| site.ask_as(token, "POST /v1/claims", body);
    let first = claim_all(ANA, r#"{"np": 4}"#).json();
    assert_eq!(claim_all(ANA, r#"{"np": 4}"#).status, 409);

    let replacing = json!({"np": 4, "replaces": first["claim"]}).to_string();
    assert_eq!(claim_all(BO, &replacing).status, 403);
    assert_eq!(claim_all(ANA, &replacing).status, 201);
}

#[test]
fn through_a_service_nobody_replaces_a_claim_that_only_a_node_holds() {
    let site = ServedFleet::new(vec![idle_node(0, ANAS_JOB)]);
    let claim = |body: &str| site.ask_as(BO, "POST /v1/claims", body).status;
    assert_eq!(claim(r#"{"np": 3, "replaces": "a1"}"#), 409);
    assert_eq!(claim(r#"{"np": 2, "replaces": "a1"}"#), 201);
}

#[test]
fn a_job_in_both_counts_and_shows_once_and_goes_when_its_nodes_say_so() {
    let lab = Lab::new(2);
    start_job(&lab, 2);
    lab.run("map -n 12").success();
    lab.run("map -n 13").failure(3);

    let claims = lab.claims();
    assert_eq!(claims.len(), 1);
    assert_eq!(items(&claims[0]["nodes"]).len(), 2);
    let table = lab.run("claims").success();
    assert_contains(&table, "job end      4");
    assert_contains(
        &table,
        "\n1 claim on the nodes, binding every user; 0 claims and",
    );

    lab.report_claims(0, "");
    wait_until("the first node", || lab.run("map -n 14").code == Some(0));
    lab.run("map -n 15").failure(3);
    wait_until("its part to go", || {
        items(&lab.claims()[0]["nodes"]).len() == 1
    });

    // A node that does not answer has not said that the job has ended.
    lab.report_claims(1, "");
    lab.fleet
        .change(1, |node| node.behaviour = Behaviour::HangUp);
    assert_eq!(lab.claims().len(), 1);
    lab.fleet
        .change(1, |node| node.behaviour = Behaviour::Answer);
    wait_until("the job to go", || lab.claims().is_empty());
}

#[test]
fn claims_lists_other_users_jobs_and_names_the_nodes_that_it_could_not_ask() {
    let lab = Lab::new(3);
    lab.report_claims(0, ANAS_JOB);
    lab.report_claims(1, "<claim id='a1' cores='1' memory_bytes='5'/>");
    lab.fleet
        .change(2, |node| node.behaviour = Behaviour::HangUp);

    let listed = lab.run("claims --format json");
    let down = lab.fleet.name(2);
    assert_contains(
        &listed.stderr,
        &format!("the claims on {down} are unknown: down"),
    );
    let listing = parse_json(&listed.success());
    assert_eq!(listing["unasked"][0]["name"], down);
    let gpus = ["GPU-0-0", "GPU-0-1", "GPU-0-2"];
    let expected = json!([{
        "id": "a1", "user": "ana", "mine": false, "expires_in_s": 0.0, "note": "train",
        "job": true, "in_store": false, "age_s": 5.0,
        "nodes": [
            {"name": lab.fleet.name(0), "cores": 6, "bytes": 0, "gpus": gpus, "held_by_node": true},
            {"name": lab.fleet.name(1), "cores": 1, "bytes": 5, "gpus": [], "held_by_node": true},
        ],
    }]);
    assert_eq!(listing["claims"], expected);
}

#[test]
fn claims_lists_the_store_though_the_default_hosts_are_wrong() {
    let lab = Lab::new(1);
    lab.run("map --claim 1h").success();
    let listed = finish(lab.command("claims").env("ROLLCALL_HOSTS", "n[1-"));
    assert_contains(&listed.stderr, "ROLLCALL_HOSTS");
    assert_contains(&listed.success(), "\n1 claim and 0 drains in");
    lab.run("claims -w n[1-").failure(2);
}

#[test]
fn a_release_says_that_it_stops_no_job() {
    let lab = Lab::new(1);
    let id = start_job(&lab, 1);
    let release = format!("claims --release {id}");
    let what_stays = format!("stops no job, and its claim on {} ends", lab.fleet.name(0));

    let released = lab.run(&release);
    assert_contains(&released.stderr, &format!("released {id} from the store\n"));
    assert_contains(&released.stderr, &what_stays);
    released.success();
    lab.run("map -n 7").failure(3);

    let refusal = lab.run(&release).failure(1);
    assert_contains(&refusal, &what_stays);
    assert_ends_with(&refusal, "so nothing was released\n");

    lab.run("map --claim 1h").success();
    assert_lacks(&lab.run("claims --release mine").stderr, "from the store");
}
