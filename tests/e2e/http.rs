//! HTTP on the daemon's port.

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Machine, wait_until};

use crate::{CONFIG, daemon_on, json, rollcalld};

#[test]
fn xml_and_json_have_the_sections_that_are_asked_for() {
    let machine = Machine::new(2);
    let daemon = daemon_on(&machine);
    let (code, xml) = daemon.get("/xml");
    let document = Document::from_xml(xml.as_bytes()).unwrap();
    assert!(code == 200 && document.status.is_some() && document.proc.unwrap().pids.is_none());
    let reply = json(&daemon.get("/json?sections=capability%2Cuptime").1);
    assert_eq!(
        (
            &reply["capability"]["cpu"]["cores"],
            &reply["proc"]["uptime"]["up_s"]
        ),
        (&2.into(), &1000.0.into())
    );
    assert!(reply.get("status").is_none());
}

#[test]
fn a_bad_request_says_what_is_valid() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    for (target, code, hint) in [
        ("/", 404, "/metrics"),
        ("/xml?sections=ram", 400, "meminfo"),
        ("/json?x=1", 400, "sections="),
    ] {
        let reply = daemon.get(target);
        assert!(reply.0 == code && reply.1.contains(hint), "{reply:?}");
    }
    assert!(
        daemon
            .connect()
            .send("POST /xml HTTP/1.1\r\n\r\n")
            .rest()
            .starts_with("HTTP/1.1 405")
    );
    let long = format!("GET /xml HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(40_000));
    assert!(
        daemon
            .connect()
            .send(long)
            .rest()
            .starts_with("HTTP/1.1 431")
    );
    assert_eq!(
        Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24"]))
            .get("/metrics")
            .0,
        403
    );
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
    let metrics = daemon_on(&machine).get("/metrics").1;
    for line in [
        "# TYPE rollcall_cpu_seconds_total counter",
        "rollcall_cpu_seconds_total{cpu=\"1\",mode=\"idle\"} 1",
        "rollcall_memory_available_bytes 12884901888",
        r#"rollcall_label_info{name="note",value="a \"b\" \\"} 1"#,
        "rollcall_source_unavailable{source=\"loadavg\",code=\"failed\"} 1",
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line}\n{metrics}");
    }
    assert!(!metrics.contains("rollcall_load1") && !metrics.contains("rollcall_cpu_free_cores"));
}
