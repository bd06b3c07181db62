//! The service does what its `openapi.json` says.

use std::collections::HashSet;

use rollcall_schemas::model::Cluster;
use rollcall_testbed::{Response, request};
use serde_json::{Value, json};

use crate::fixtures::served_fleet::{ADMIN, ServedFleet};
use crate::fixtures::text::{assert_contains, assert_lacks, string};

/// The items of a JSON list. Anything else has none.
fn items_if_any(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_of_type(value: &Value, name: &Value) -> bool {
    match string(name) {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        _ => value.is_null(),
    }
}

/// The content of `openapi.json`.
struct OpenApi(Value);

impl OpenApi {
    /// Checks the part of JSON Schema that the file uses.
    fn conforms(&self, value: &Value, schema: &Value) -> bool {
        let mut keywords = schema.as_object().into_iter().flatten();
        keywords.all(|(keyword, rule)| self.obeys(value, keyword, rule))
    }

    fn obeys(&self, value: &Value, keyword: &str, rule: &Value) -> bool {
        let mut parts = items_if_any(rule).iter();
        match keyword {
            "$ref" => {
                let pointer = string(rule).trim_start_matches('#');
                self.conforms(value, self.0.pointer(pointer).unwrap())
            }
            "type" if rule.is_string() => is_of_type(value, rule),
            "type" => parts.any(|name| is_of_type(value, name)),
            "enum" => parts.any(|word| word == value),
            "anyOf" => parts.any(|schema| self.conforms(value, schema)),
            "allOf" => parts.all(|schema| self.conforms(value, schema)),
            "required" => parts.all(|key| value.get(string(key)).is_some()),
            "properties" => rule.as_object().unwrap().iter().all(|(key, schema)| {
                value
                    .get(key)
                    .is_none_or(|field| self.conforms(field, schema))
            }),
            "items" => items_if_any(value)
                .iter()
                .all(|item| self.conforms(item, rule)),
            _ => true,
        }
    }

    /// The schema of a route's JSON reply. It is null if the reply is not JSON.
    fn reply_schema(&self, method: &str, path: &str, status: u16) -> &Value {
        let responses = &self.0["paths"][path][method.to_lowercase()]["responses"];
        let refused = &self.0["components"]["responses"]["Refused"];
        let response = responses.get(status.to_string()).unwrap_or(refused);
        &response["content"]["application/json"]["schema"]
    }

    fn route_count(&self) -> usize {
        let paths = self.0["paths"].as_object().unwrap();
        paths
            .values()
            .map(|methods| methods.as_object().unwrap().len())
            .sum()
    }

    fn request_keys(&self) -> impl Iterator<Item = &String> {
        let properties = &self.0["components"]["schemas"]["Request"]["properties"];
        properties.as_object().unwrap().keys()
    }
}

/// Tries routes, checks their replies against the file, and remembers which it has tried.
struct RouteChecker<'a> {
    site: &'a ServedFleet,
    file: &'a OpenApi,
    tried: HashSet<String>,
}

impl RouteChecker<'_> {
    /// `route` is a method and a path as the file has it. Its `{placeholder}` becomes `parameter`.
    #[track_caller]
    fn ask(&mut self, route: &str, parameter: &str, body: &Value, status: u16) -> Response {
        let line = match route.split_once('{') {
            Some((before, rest)) => {
                let (_, after) = rest.split_once('}').unwrap();
                format!("{before}{parameter}{after}")
            }
            None => route.to_owned(),
        };
        let answer = self.site.ask_as(ADMIN, &line, &body.to_string());
        assert_eq!(answer.status, status, "{route}: {answer:?}");

        let (method, path) = route.split_once(' ').unwrap();
        let schema = self.file.reply_schema(method, path, status);
        if !schema.is_null() {
            assert!(
                self.file.conforms(&answer.json(), schema),
                "{route}: {answer:?}"
            );
            assert!(
                !self.file.conforms(&json!(1), schema),
                "{route} may give anything"
            );
        }
        self.tried.insert(route.to_owned());
        answer
    }

    #[track_caller]
    fn with_body(&mut self, route: &str, body: Value, status: u16) -> Response {
        self.ask(route, "", &body, status)
    }

    #[track_caller]
    fn with_parameter(&mut self, route: &str, parameter: &str, status: u16) {
        self.ask(route, parameter, &json!({}), status);
    }
}

#[test]
fn every_route_answers_as_the_openapi_file_says() {
    let site = ServedFleet::typical(12);
    let file = OpenApi(site.service.get("/openapi.json"));
    let node = site.fleet.name(11);
    let mut routes = RouteChecker {
        site: &site,
        file: &file,
        tried: HashSet::new(),
    };

    // A claim and a drain come first, so that the lists are not empty.
    let claim = json!({"gpus": 1, "share_gpus": true, "note": "x"});
    let granted = routes.with_body("POST /v1/claims", claim, 201).json();
    let claim_id = string(&granted["claim"]);
    routes.with_body(
        "POST /v1/drains",
        json!({"hosts": node, "reason": "fans"}),
        201,
    );

    let plain_paths = [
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
    ];
    for path in plain_paths {
        routes.with_body(&format!("GET {path}"), json!({}), 200);
    }
    routes.with_parameter("GET /page/{file}", "main.js", 200);
    routes.with_parameter("GET /v1/nodes/{name}", &node, 200);
    routes.with_parameter("GET /v1/nodes/{name}", "127.0.0.9", 404);

    routes.with_body("POST /v1/map", json!({"np": "2..4"}), 200);
    routes.with_body("POST /v1/map", json!({"np": 9999}), 409);
    routes.with_body("POST /v1/map", json!({"cores": -1}), 400);

    routes.with_body("POST /v1/resume", json!({"hosts": node}), 200);
    let on_nodes = json!({"on_nodes": [node]});
    routes.ask("POST /v1/claims/{id}/confirm", claim_id, &on_nodes, 200);
    routes.with_parameter("POST /v1/claims/{id}/renew", claim_id, 200);
    routes.with_parameter("DELETE /v1/claims/{id}", claim_id, 200);
    routes.with_parameter("DELETE /v1/claims/{id}", claim_id, 404);

    // The stream of events has a test of its own.
    assert_eq!(routes.tried.len() + 1, file.route_count());
}

#[test]
fn every_key_of_the_files_request_is_known_and_is_named_when_its_value_is_wrong() {
    let site = ServedFleet::typical(12);
    let file = OpenApi(site.service.get("/openapi.json"));
    for key in file.request_keys() {
        let answer = site
            .service
            .ask("POST /v1/map", &json!({key: [[]]}).to_string());
        assert_eq!(answer.status, 400, "{answer:?}");
        assert_contains(&answer.body, &format!("\"{key}: "));
        assert_lacks(&answer.body, "no such key");
    }
}

#[test]
fn a_node_comes_as_xml_to_a_client_that_accepts_that() {
    let site = ServedFleet::typical(12);
    let name = site.fleet.name(11);
    let line = format!("GET /v1/nodes/{name}");
    let answer = request(
        site.service.address,
        &line,
        &["Accept: application/xml"],
        "",
    );
    let cluster = Cluster::from_xml(answer.body.as_bytes()).unwrap();
    assert_eq!(cluster.nodes[0].name, name);
}
