//! HTTP on the daemon's port.

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Machine, Peer, wait_until};
use serde_json::json;

use crate::fixtures::daemon::{CONFIG, daemon_on, rollcalld, whole_reply};
use crate::fixtures::text::{assert_contains, assert_lacks, assert_starts_with, parse_json};

#[test]
fn xml_and_json_have_the_sections_that_are_asked_for() {
    let machine = Machine::new(2);
    let daemon = daemon_on(&machine);

    let (code, xml) = daemon.get("/xml");
    assert_eq!(code, 200);
    let document = Document::from_xml(xml.as_bytes()).unwrap();
    assert!(document.status.is_some());
    assert!(document.proc.unwrap().pids.is_none());

    let (_, body) = daemon.get("/json?sections=capability%2Cuptime");
    let reply = parse_json(&body);
    assert_eq!(reply["capability"]["cpu"]["cores"], 2);
    assert_eq!(reply["proc"]["uptime"]["up_s"], json!(1000.0));
    assert!(reply.get("status").is_none());
}

#[test]
fn a_bad_request_says_what_is_valid() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let cases = [
        ("/", 404, "/metrics"),
        ("/xml?sections=ram", 400, "meminfo"),
        ("/json?x=1", 400, "sections="),
    ];
    for (target, expected_code, hint) in cases {
        let (code, body) = daemon.get(target);
        assert_eq!(code, expected_code, "{target}");
        assert_contains(&body, hint);
    }

    let reply = whole_reply(&daemon, "POST /xml HTTP/1.1\r\n\r\n");
    assert_starts_with(&reply, "HTTP/1.1 405");

    let long_head = format!("GET /xml HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(40_000));
    assert_starts_with(&whole_reply(&daemon, &long_head), "HTTP/1.1 431");

    let closed = Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24"]));
    let (code, _) = closed.get("/metrics");
    assert_eq!(code, 403);
}

#[test]
fn healthz_follows_readiness() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    assert_eq!(daemon.get("/healthz"), (200, "ok\n".into()));

    machine.write("etc/rollcall/drain", "new disk");
    wait_until("the drain", || {
        daemon.get("/healthz") == (503, "new disk\n".into())
    });
}

#[test]
fn metrics_are_in_base_units_and_leave_out_what_is_unknown() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "[labels]\nnote = 'a \"b\" \\'");
    machine.remove("proc/loadavg");
    let (_, metrics) = daemon_on(&machine).get("/metrics");

    let expected_lines = [
        "# TYPE rollcall_cpu_seconds_total counter",
        r#"rollcall_cpu_seconds_total{cpu="1",mode="idle"} 1"#,
        "rollcall_memory_available_bytes 12884901888",
        r#"rollcall_label_info{name="note",value="a \"b\" \\"} 1"#,
        r#"rollcall_source_unavailable{source="loadavg",code="failed"} 1"#,
    ];
    for expected in expected_lines {
        assert!(
            metrics.lines().any(|line| line == expected),
            "{expected}\n{metrics}"
        );
    }
    assert_lacks(&metrics, "rollcall_load1");
    assert_lacks(&metrics, "rollcall_cpu_free_cores");
}

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Prometheus\r\n\r\n";

#[test]
fn a_connection_carries_scrapes_until_any_other_request() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    let (_, metrics) = peer.send(SCRAPE).http_response();
    assert_contains(&metrics, "rollcall_ready 1");

    machine.write("etc/rollcall/drain", "new disk");
    wait_until("the drain", || {
        let (_, metrics) = peer.send(SCRAPE).http_response();
        metrics.contains("rollcall_ready 0")
    });

    // Requests that are sent ahead are answered in order.
    peer.send(format!("{SCRAPE}GET /healthz HTTP/1.1\r\n\r\n{SCRAPE}"));
    assert_contains(&peer.http_response().1, "rollcall_ready 0");
    let (head, reason) = peer.http_response();
    assert_contains(&head, "connection: close");
    assert_eq!(reason, "new disk\n");
    assert_eq!(peer.rest(), "");
}

#[test]
fn a_scrapes_connection_is_closed_when_idle_and_never_speaks_the_text_protocol() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    // A script reads until the close, which comes long before the `idle_timeout`.
    let reply = daemon
        .connect()
        .send("GET /metrics HTTP/1.1\r\n\r\n")
        .rest();
    assert_contains(&reply, "rollcall_ready 1");

    let reply = daemon.connect().send(format!("{SCRAPE}sendall\n")).rest();
    assert_contains(&reply, "HTTP/1.1 400");
    assert_lacks(&reply, "<xmlsysd");

    machine.write(CONFIG, "idle_timeout = '1s'");
    let impatient = daemon_on(&machine);
    assert_contains(&impatient.connect().send(SCRAPE).rest(), "rollcall_ready 1");
}

#[test]
fn only_so_many_scrapers_keep_their_connections() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let is_kept = |peer: &mut Peer| {
        !peer
            .send(SCRAPE)
            .http_response()
            .0
            .contains("connection: close")
    };

    let mut scrapers: Vec<Peer> = (0..32).map(|_| daemon.connect()).collect();
    assert!(scrapers.iter_mut().all(is_kept));
    assert!(!is_kept(&mut daemon.connect()));
    scrapers.pop();
    wait_until("the free place", || is_kept(&mut daemon.connect()));
}
