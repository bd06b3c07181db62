//! What the service refuses.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use rollcall_testbed::{Response, SimulatedNode, finish, request, wait_until};
use serde_json::json;

use crate::serve::{ADMIN, Site};
use crate::{rollcall, rollcall_command};

fn site() -> Site {
    Site::new([SimulatedNode::up(4, 4.0)])
}

#[track_caller]
fn assert_refused(answer: &Response, status: u16, cause: &str) {
    assert!(
        answer.status == status && answer.body.contains(cause),
        "{answer:?}"
    );
}

#[test]
fn another_sites_page_gets_nothing_even_under_a_name_that_points_here() {
    let site = site();
    let (ask, own) = (
        |line, headers: &[&str]| request(site.service.address, line, headers, ""),
        format!("Origin: {}", site.service.url),
    );
    assert_refused(
        &ask("GET /v1/nodes", &["Host: other.test:7888"]),
        403,
        "--server-name",
    );
    assert_refused(
        &ask("GET /v1/nodes", &["Host: localhost.other.test"]),
        403,
        "wrong_host",
    );
    let token = format!("Authorization: Bearer {ADMIN}");
    for header in [
        "Origin: http://other.test",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_refused(
            &ask("POST /v1/claims", &[header, &token]),
            403,
            "cross_site",
        );
    }
    for headers in [&[&*own][..], &["Host: LOCALHOST:1"], &["Host: [::1]:7888"]] {
        let answer = ask("POST /v1/map", headers);
        assert!(
            answer.status == 200 && !answer.head.contains("access-control"),
            "{answer:?}"
        );
    }
    assert_eq!(
        ask(
            "GET /",
            &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: navigate"]
        )
        .status,
        200
    );
    assert!(
        ask("OPTIONS /v1/drains", &[])
            .head
            .contains("allow: get, post")
    );
}

#[test]
fn no_request_makes_it_run_a_program_or_contact_a_host() {
    let (site, stranger) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (host, mark) = (
        stranger.local_addr().unwrap(),
        site.directory.path().join("ran"),
    );
    assert_refused(
        &site.ask_as(
            ADMIN,
            "POST /v1/map",
            &json!({"scheduler": format!("touch {}", mark.display())}).to_string(),
        ),
        400,
        "no such key",
    );
    assert_eq!(
        site.service
            .get(&format!("/v1/nodes?hosts={host},ssh://{host}"))["nodes"],
        json!([])
    );
    assert_eq!(
        site.service
            .ask(&format!("GET /v1/nodes/{host}"), "")
            .status,
        404
    );
    assert_eq!(
        site.service
            .ask("POST /v1/map", &json!({"hosts": host}).to_string())
            .status,
        409
    );
    assert_eq!(
        site.ask_as(
            ADMIN,
            "POST /v1/drains",
            &json!({"hosts": host, "reason": "x"}).to_string()
        )
        .status,
        404
    );
    assert_eq!(
        site.ask_as(ADMIN, "DELETE /v1/claims/..%2Ftokens", "")
            .status,
        404
    );
    stranger.set_nonblocking(true).unwrap();
    assert!(stranger.accept().is_err() && !mark.exists());
}

#[test]
fn what_is_past_a_limit_gets_a_4xx_with_the_cause() {
    let site = Site::new(vec![SimulatedNode::up(4, 4.0); 400]);
    let list = format!("[{}0]", "0,".repeat(99));
    let cases = [
        (" ".repeat((1 << 20) + 1), 413, "limit of 1 MiB"),
        (
            format!("{}{}", "[".repeat(9), "]".repeat(9)),
            400,
            "nested deeper",
        ),
        ("[".repeat(100_000), 400, "nested deeper"),
        ("np=4".into(), 400, "not JSON"),
        (
            json!({"where": format!("{list}.all(a, {list}.all(b, {list}.all(c, true)))")})
                .to_string(),
            400,
            "limit of 100000 steps",
        ),
        (
            json!({"where": format!("{list}.all(a, {list}.all(b, true))")}).to_string(),
            422,
            "steps on these nodes",
        ),
        (
            json!({"exclude": "n[1-999999]"}).to_string(),
            400,
            "up to 200000 names",
        ),
        (
            json!({"np": 2_000_000, "oversubscribe": true, "format": "list"}).to_string(),
            400,
            "only json",
        ),
    ];
    for (body, status, cause) in cases {
        assert_refused(&site.service.ask("POST /v1/map", &body), status, cause);
    }
    assert_eq!(
        request(
            site.service.address,
            "GET /healthz",
            &[&format!("X: {}", "x".repeat(100_000))],
            ""
        )
        .status,
        431
    );
    assert_refused(
        &site.service.ask("GET /v1/nodes?host=a", ""),
        400,
        "no parameter 'host'",
    );
}

#[test]
fn past_the_limit_of_subscribers_or_connections_comes_a_429_until_some_leave() {
    let site = site();
    let connect = || TcpStream::connect(site.service.address).unwrap();
    let subscribe = || {
        let mut stream = connect();
        stream
            .write_all(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .unwrap();
        (Response::read(&stream), stream)
    };
    let subscribers: Vec<_> = (0..128).map(|_| subscribe()).collect();
    assert_refused(&subscribe().0, 429, "limit of 128 subscribers");
    let idle: Vec<_> = (0..1024 - 128).map(|_| connect()).collect();
    assert_refused(
        &site.service.ask("GET /healthz", ""),
        429,
        "limit of 1024 connections",
    );
    drop((subscribers, idle));
    wait_until("room", || subscribe().0.status == 200);
}

#[test]
fn it_does_not_start_wide_open_or_with_tokens_that_others_can_read() {
    assert!(
        rollcall(&["serve", "--listen", "0.0.0.0:0"])
            .failure(2)
            .contains("needs an allow list")
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tokens");
    fs::write(&path, ADMIN).unwrap();
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    assert!(
        finish(
            rollcall_command()
                .args(["serve", "--token-file"])
                .arg(&path)
        )
        .failure(2)
        .contains("chmod 600")
    );
    assert!(
        finish(
            rollcall_command()
                .args(["serve", "--listen", "127.0.0.1:0", "--socket"])
                .arg(&path)
        )
        .failure(1)
        .contains("in use")
    );
    assert_eq!(fs::read_to_string(path).unwrap(), ADMIN);
}
