//! A request means the same, and keeps the same rules, as flags, as JSON and as builder calls.

use rollcall_mapper::{
    Bound, Policy, Request, RequestError, RequestErrorKind, Shape, WireError, WirePlacement, map,
};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::text::Bytes;
use serde_json::{Value, json};

fn from_json(json: &Value) -> Result<Request, RequestError> {
    Request::from_json(json.as_object().unwrap())
}

/// Reads the keys of `json` as flags, in their order.
fn from_flags(json: &Value) -> Result<Request, RequestError> {
    let mut flags = Vec::new();
    for (key, value) in json.as_object().unwrap() {
        let text = match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        flags.push((key.replace('_', "-"), text));
    }
    Request::from_flags(flags.iter().map(|(name, text)| (&**name, &**text)))
}

/// The object with its keys in every order.
fn permutations(json: &Value) -> Vec<Value> {
    let mut orders = vec![Vec::new()];
    for (key, value) in json.as_object().unwrap() {
        let mut longer_orders = Vec::new();
        for order in &orders {
            for position in 0..=order.len() {
                let mut longer = order.clone();
                longer.insert(position, (key.clone(), value.clone()));
                longer_orders.push(longer);
            }
        }
        orders = longer_orders;
    }
    orders.into_iter().map(Value::from_iter).collect()
}

fn one_node() -> Cluster {
    let xml = "<cluster><node name='n1' state='up'>
        <capability><cpu usable_cores='4' core_order='0,2,1,3'/></capability>
        <availability><cpu free_cores='4'/></availability>
    </node></cluster>";
    Cluster::from_xml(xml.as_bytes()).unwrap()
}

#[test]
fn every_order_of_keys_gives_the_request_that_the_builder_gives() {
    let as_many_as_fit = Request::range(1..=Request::MAX_RANKS);
    let cases = [
        (
            json!({"all_nodes": true, "shape": "pow2", "gpus": 0, "gpu_mem": "1K", "seed": 1}),
            as_many_as_fit
                .clone()
                .per_node(1)
                .shape(Shape::PowerOfTwo)
                .gpu_memory(Bytes(1024)),
        ),
        (
            json!({"all_nodes": false, "all_cpus": true, "per_node": 3, "seed": 1}),
            as_many_as_fit.per_node(3),
        ),
        (
            json!({"n": "2..9", "shape": "square", "groups": "lab", "user": "ana", "seed": 1}),
            Request::range(2..=9)
                .shape(Shape::Square)
                .user("ana", &["lab".into()]),
        ),
        (
            json!({"cpu_flag": "avx2, fma", "label": " rack = a3 ", "rank": "1", "seed": 1}),
            Request::new(1)
                .cpu_flag("avx2")
                .cpu_flag("fma")
                .label("rack", Some("a3"))
                .rank("1".parse().unwrap()),
        ),
    ];
    for (json, built) in cases {
        let expected = Ok(built.seed(1));
        for json in permutations(&json) {
            assert_eq!(from_json(&json), expected, "{json}");
            assert_eq!(from_flags(&json), expected, "{json}");
        }
    }
}

#[test]
fn a_wrong_request_is_refused_alike_as_flags_as_json_and_when_built() {
    let cases = [
        (
            json!({"mount": "data"}),
            Request::new(1).mount("data"),
            "mount: it must start with '/'",
        ),
        (
            json!({"np": 3, "shape": "square"}),
            Request::new(3).shape(Shape::Square),
            "shape: no count that np allows has it",
        ),
        (
            json!({"np": 10_000_001}),
            Request::new(10_000_001),
            "np: expected a whole number from 1 to 10000000",
        ),
        (
            json!({"cores": 10_000_001}),
            Request::new(1).cores(10_000_001),
            "cores: expected a whole number from 1 to 10000000",
        ),
        (
            json!({"gpus": 4097}),
            Request::new(1).gpus(4097),
            "gpus: expected a whole number from 0 to 4096",
        ),
    ];
    for (json, built, message) in cases {
        let error = built.check().unwrap_err();
        assert_eq!(error.to_string(), message);
        assert_eq!(from_json(&json), Err(error.clone()));
        assert_eq!(from_flags(&json), Err(error.clone()));
        assert_eq!(Request::from_json(&built.to_json()), Err(error));

        let no_fit = map(&one_node(), &built).unwrap_err();
        assert!(no_fit.is_never());
        assert!(no_fit.to_string().ends_with(message), "{no_fit}");
        assert_eq!(no_fit.rejected[0].code(), "bad_request");
    }
}

#[test]
fn wrong_keys_and_values_are_refused_alike_in_every_order() {
    let cases = [
        (json!({"np": 0}), "np: expected a whole number"),
        (json!({"np": "9..2"}), "np: MIN is above"),
        (json!({"np": 2, "all_cpus": true}), "all_cpus: only one"),
        (json!({"np": 2, "n": 2}), "n: only one"),
        (
            json!({"all_cpus": true, "all_nodes": true}),
            "all_nodes: only one",
        ),
        (
            json!({"all_nodes": true, "per_node": 2}),
            "all_nodes: it cannot be used with per_node",
        ),
        (
            json!({"rank": "1", "policy": "pack"}),
            "rank: it cannot be used with policy",
        ),
        (
            json!({"rank": "1", "policy": "fastest"}),
            "rank: it cannot be used with policy",
        ),
        (
            json!({"per_node": 0, "cores": 0}),
            "cores: expected a whole",
        ),
        (json!({"mem": "8"}), "mem: a size needs a unit"),
        (json!({"no_local": "yes"}), "no_local: expected true or"),
        (json!({"policy": "best"}), "policy: expected one of fastest"),
        (
            json!({"bound": "disk"}),
            "bound: expected compute, memory or network",
        ),
        (json!({"where": "1 +"}), "where: column"),
        (json!({"seed": -1}), "seed: expected a whole number"),
        (
            json!({"scheduler": "sh", "tint": 1}),
            "scheduler: there is no such key",
        ),
    ];
    for (json, start) in cases {
        for json in permutations(&json) {
            let error = from_json(&json).unwrap_err();
            assert!(error.to_string().starts_with(start), "{json}: {error}");
            assert_eq!(from_flags(&json), Err(error));
        }
    }
}

#[test]
fn only_json_is_limited_in_size() {
    let many_labels = from_json(&json!({"label": vec!["x"; 65]})).unwrap_err();
    assert_eq!(
        many_labels.to_string(),
        "label: more than the limit of 64 items"
    );
    let many_flags = from_json(&json!({"cpu_flag": "x,".repeat(64)})).unwrap_err();
    assert_eq!(many_flags.kind(), many_labels.kind());
    let long_label = from_json(&json!({"within": "x".repeat(4097)})).unwrap_err();
    assert_eq!(
        long_label.kind(),
        &RequestErrorKind::TooLong { max_bytes: 4096 }
    );
    assert!(Request::from_flags([("label", "x"); 65]).is_ok());
}

#[test]
fn the_builder_mends_what_has_a_plain_meaning() {
    let request = Request::range(0..=u32::MAX).cores(0).per_node(u32::MAX);
    assert_eq!(map(&one_node(), &request).unwrap().ranks(), 4);
    assert_eq!(Request::from_json(&request.to_json()), Ok(request));
}

#[test]
fn every_field_survives_the_way_through_json() {
    let by_policy = Request::range(4..=99)
        .shape(Shape::Cube)
        .cores(2)
        .memory(Bytes(7))
        .gpus(3)
        .gpu_memory(Bytes(9))
        .share_gpus(true)
        .per_node(5)
        .oversubscribe(true)
        .cpu_flag("fma")
        .label("a", None)
        .label("b", Some("c=d"))
        .mount("/m")
        .condition("true".parse().unwrap())
        .no_local(true)
        .within("rack")
        .policy(Policy::Pack)
        .bound(Bound::Memory)
        .user("ana", &["lab".into()]);
    let by_rank = by_policy.clone().rank("1".parse().unwrap());
    for request in [by_policy, by_rank, Request::new(1)] {
        assert_eq!(Request::from_json(&request.to_json()), Ok(request));
    }
}

/// What release 0.1.0 sends for `Request::new(1).seed(7)`.
fn sent_by_0_1_0() -> Value {
    json!({
        "np": "1..1", "shape": "multiple:1", "cores": 1, "mem": null, "gpus": 0, "gpu_mem": null,
        "share_gpus": false, "per_node": null, "oversubscribe": false, "cpu_flag": [], "label": [],
        "mount": [], "where": [], "no_local": false, "policy": "fastest", "bound": "compute",
        "within": null, "rank": null, "seed": 7, "user": null, "groups": null,
    })
}

#[test]
fn the_policy_that_an_old_client_sends_beside_a_rank_is_no_conflict() {
    for policy in Policy::ALL {
        let mut json = sent_by_0_1_0();
        json["rank"] = json!("1");
        json["policy"] = json!(policy.name());
        let by_rank = Request::new(1).seed(7).rank("1".parse().unwrap());
        assert_eq!(from_json(&json), Ok(by_rank.bound(Bound::Compute)));
    }
}

#[test]
fn a_plain_request_sets_no_key_that_an_old_service_would_refuse() {
    let known = sent_by_0_1_0();
    for (key, value) in Request::new(1).seed(7).to_json() {
        assert!(value.is_null() || value == known[&key], "{key}");
    }
}

#[test]
fn a_placement_that_is_sent_whole_arrives_whole() {
    let placement = map(&one_node(), &Request::new(2)).unwrap();
    let sent = json!(WirePlacement::whole(placement.clone()));
    assert_eq!(sent["details"][0]["core_places"], json!([0, 1]));
    assert_eq!(sent["details"][0]["index"], 0);
    let received: WirePlacement = serde_json::from_str(&sent.to_string()).unwrap();
    assert_eq!(received.into_placement(), Ok(placement.clone()));

    let brief = WirePlacement::brief(placement.clone());
    assert_eq!(json!(brief), json!(placement));
    assert_eq!(brief.into_placement(), Err(WireError::MissingDetails));

    let mut forged = sent;
    forged["nodes"][0]["name"] = json!("-oProxyCommand=x");
    let received: WirePlacement = serde_json::from_value(forged).unwrap();
    assert_eq!(received.into_placement(), Err(WireError::BadName));
}
