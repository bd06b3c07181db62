//! What the service refuses.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rollcall_testbed::{Response, finish, request, wait_until};
use serde_json::json;

use crate::fixtures::client::{rollcall, rollcall_command};
use crate::fixtures::served_fleet::{ADMIN, ServedFleet};
use crate::fixtures::text::{assert_contains, assert_lacks};

#[track_caller]
fn assert_refused(answer: &Response, status: u16, cause: &str) {
    assert_eq!(answer.status, status, "{answer:?}");
    assert_contains(&answer.body, cause);
}

fn ask_with_headers(site: &ServedFleet, line: &str, headers: &[&str]) -> Response {
    request(site.service.address, line, headers, "")
}

#[test]
fn another_sites_page_gets_nothing_even_under_a_name_that_points_here() {
    let site = ServedFleet::idle(1);
    let answer = ask_with_headers(&site, "GET /v1/nodes", &["Host: other.test:7888"]);
    assert_refused(&answer, 403, "--server-name");
    let answer = ask_with_headers(&site, "GET /v1/nodes", &["Host: localhost.other.test"]);
    assert_refused(&answer, 403, "wrong_host");

    let token = format!("Authorization: Bearer {ADMIN}");
    let from_another_site = [
        "Origin: http://other.test",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ];
    for header in from_another_site {
        let answer = ask_with_headers(&site, "POST /v1/claims", &[header, &token]);
        assert_refused(&answer, 403, "cross_site");
    }

    let own_origin = format!("Origin: {}", site.service.url);
    for header in [own_origin.as_str(), "Host: LOCALHOST:1", "Host: [::1]:7888"] {
        let answer = ask_with_headers(&site, "POST /v1/map", &[header]);
        assert_eq!(answer.status, 200, "{answer:?}");
        assert_lacks(&answer.head, "access-control");
    }

    // A person may follow a link to the page from anywhere.
    let by_a_link = ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: navigate"];
    assert_eq!(ask_with_headers(&site, "GET /", &by_a_link).status, 200);

    let preflight = ask_with_headers(&site, "OPTIONS /v1/drains", &[]);
    assert_contains(&preflight.head, "allow: get, post");
}

#[test]
fn no_request_makes_it_run_a_program_or_contact_a_host() {
    let site = ServedFleet::idle(1);
    let mark = site.path("ran");
    let with_scheduler = json!({"scheduler": format!("touch {}", mark.display())});
    let answer = site.ask_as(ADMIN, "POST /v1/map", &with_scheduler.to_string());
    assert_refused(&answer, 400, "no such key");

    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = stranger.local_addr().unwrap();
    let selected = site
        .service
        .get(&format!("/v1/nodes?hosts={host},ssh://{host}"));
    assert_eq!(selected["nodes"], json!([]));
    let answer = site.service.ask(&format!("GET /v1/nodes/{host}"), "");
    assert_eq!(answer.status, 404);
    let answer = site
        .service
        .ask("POST /v1/map", &json!({"hosts": host}).to_string());
    assert_eq!(answer.status, 409);
    let drain = json!({"hosts": host, "reason": "x"});
    let answer = site.ask_as(ADMIN, "POST /v1/drains", &drain.to_string());
    assert_eq!(answer.status, 404);

    let answer = site.ask_as(ADMIN, "DELETE /v1/claims/..%2Ftokens", "");
    assert_eq!(answer.status, 404);

    stranger.set_nonblocking(true).unwrap();
    assert!(stranger.accept().is_err(), "the service has connected");
    assert!(!mark.exists(), "the service has run the scheduler");
}

#[test]
fn what_is_past_a_limit_gets_a_4xx_with_the_cause() {
    let site = ServedFleet::idle(400);
    let nine_deep = format!("{}{}", "[".repeat(9), "]".repeat(9));
    let hundred = format!("[{}0]", "0,".repeat(99));
    let two_loops = format!("{hundred}.all(a, {hundred}.all(b, true))");
    let three_loops = format!("{hundred}.all(a, {hundred}.all(b, {hundred}.all(c, true)))");
    let long_hostfile = json!({"np": 2_000_000, "oversubscribe": true, "format": "list"});
    let cases = [
        (" ".repeat((1 << 20) + 1), 413, "limit of 1 MiB"),
        (nine_deep, 400, "nested deeper"),
        ("[".repeat(100_000), 400, "nested deeper"),
        ("np=4".into(), 400, "not JSON"),
        (
            json!({"where": three_loops}).to_string(),
            400,
            "limit of 100000 steps",
        ),
        (
            json!({"where": two_loops}).to_string(),
            422,
            "steps on these nodes",
        ),
        (
            json!({"exclude": "n[1-999999]"}).to_string(),
            400,
            "up to 200000 names",
        ),
        (long_hostfile.to_string(), 400, "only json"),
    ];
    for (body, status, cause) in cases {
        assert_refused(&site.service.ask("POST /v1/map", &body), status, cause);
    }

    let long_header = format!("X: {}", "x".repeat(100_000));
    let answer = ask_with_headers(&site, "GET /healthz", &[&long_header]);
    assert_eq!(answer.status, 431);

    let answer = site.service.ask("GET /v1/nodes?host=a", "");
    assert_refused(&answer, 400, "no parameter 'host'");
}

/// A client of the stream of events. It stays subscribed until it is dropped.
struct Subscriber {
    response: Response,
    _stream: TcpStream,
}

fn subscribe(site: &ServedFleet) -> Subscriber {
    let mut stream = TcpStream::connect(site.service.address).unwrap();
    stream
        .write_all(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .unwrap();
    Subscriber {
        response: Response::read(&stream),
        _stream: stream,
    }
}

#[test]
fn past_the_limit_of_subscribers_or_connections_comes_a_429_until_some_leave() {
    let site = ServedFleet::idle(1);
    let subscribers: Vec<_> = (0..128).map(|_| subscribe(&site)).collect();
    assert_refused(&subscribe(&site).response, 429, "limit of 128 subscribers");

    let idle_clients: Vec<_> = (subscribers.len()..1024)
        .map(|_| TcpStream::connect(site.service.address).unwrap())
        .collect();
    let answer = site.service.ask("GET /healthz", "");
    assert_refused(&answer, 429, "limit of 1024 connections");

    drop(subscribers);
    drop(idle_clients);
    wait_until("room", || subscribe(&site).response.status == 200);
}

#[test]
fn it_does_not_start_wide_open_or_with_tokens_that_others_can_read() {
    let message = rollcall(&["serve", "--listen", "0.0.0.0:0"]).failure(2);
    assert_contains(&message, "needs an allow list");

    let directory = tempfile::tempdir().unwrap();
    let tokens = directory.path().join("tokens");
    fs::write(&tokens, ADMIN).unwrap();
    fs::set_permissions(&tokens, Permissions::from_mode(0o644)).unwrap();
    let mut with_open_tokens = rollcall_command();
    with_open_tokens
        .args(["serve", "--token-file"])
        .arg(&tokens);
    assert_contains(&finish(&mut with_open_tokens).failure(2), "chmod 600");

    // A file that stands where the socket should be is not replaced.
    let mut with_taken_socket = rollcall_command();
    with_taken_socket
        .args(["serve", "--listen", "127.0.0.1:0", "--socket"])
        .arg(&tokens);
    assert_contains(&finish(&mut with_taken_socket).failure(1), "in use");
    assert_eq!(fs::read_to_string(tokens).unwrap(), ADMIN);
}
