//! The service's usual pick copies few of its nodes, and gives what a pick on copies of all does.

use rollcall_testbed::{Behaviour, wait_until};
use serde_json::{Value, json};

use crate::fixtures::served_fleet::{ADMIN, ServedFleet};

const NODES: usize = 60;

/// The status and the reply. A selection of hosts, even of all, makes the service copy every node.
fn pick(site: &ServedFleet, mut body: Value, selects_all: bool) -> (u16, Value) {
    if selects_all {
        body["hosts"] = site.fleet.hosts().into();
    }
    let response = site.ask_as(ADMIN, "POST /v1/map", &body.to_string());
    (response.status, response.json())
}

fn change(site: &ServedFleet, line: &str, body: Value) {
    let response = site.ask_as(ADMIN, line, &body.to_string());
    assert_eq!(response.status, 201, "{}", response.body);
}

#[test]
fn claims_drains_findings_and_the_callers_node_count_as_they_do_on_copies() {
    let site = ServedFleet::typical(NODES);
    let every_core = json!({"np": "1..100000"});
    let (_, before) = pick(&site, every_core.clone(), false);
    let free: Vec<&Value> = before["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| &node["name"])
        .collect();

    change(
        &site,
        "POST /v1/drains",
        json!({"hosts": free[0], "reason": "fans"}),
    );
    change(
        &site,
        "POST /v1/claims",
        json!({"np": 5, "per_node": 1, "lasts_s": 3600}),
    );
    site.fleet
        .change(NODES - 1, |node| node.behaviour = Behaviour::HangUp);
    wait_until("the slow node and the one that is down", || {
        let summary = site.service.get("/v1/nodes").to_string();
        summary.contains(r#""kind":"slow""#) && summary.contains(r#""kind":"down""#)
    });
    let (_, after) = pick(&site, every_core, false);
    assert_ne!(after["nodes"][0]["name"], *free[0]);

    let callers_node = site
        .service
        .get(&format!("/v1/nodes/{}", free[1].as_str().unwrap()));
    let machine = json!({
        "boot_id": callers_node["status"]["boot_id"],
        "hostname": callers_node["hostname"],
    });
    let requests = [
        json!({"np": "1..100000"}),
        json!({"np": "1..100000", "no_local": true, "machine": machine}),
        json!({"np": "1..100000", "exclude": free[2]}),
        json!({"np": 16, "per_node": 1, "mem": "4G"}),
        json!({"np": 200, "policy": "spread"}),
        json!({"np": "1..1000", "gpus": 1}),
        json!({"np": 100_000}),
    ];
    for mut body in requests {
        for (seed, reasons) in [(1, true), (2, false)] {
            body["seed"] = seed.into();
            body["reasons"] = reasons.into();
            let usual = pick(&site, body.clone(), false);
            assert!(matches!(usual.0, 200 | 409), "{usual:?}");
            // The reason of the node that is down changes with each attempt to reach it.
            wait_until(&body.to_string(), || {
                pick(&site, body.clone(), false) == pick(&site, body.clone(), true)
            });
        }
    }
}
