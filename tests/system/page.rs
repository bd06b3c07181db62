//! The web page in headless Chromium.

use std::process::Command;

use rollcall_testbed::{Behaviour, Browser, Fleet, Served, Signal, SimulatedNode, wait_until};
use serde_json::json;

use crate::ROLLCALL;

const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const ESCAPE: &str = "\u{e00c}";

fn open(nodes: impl IntoIterator<Item = SimulatedNode>) -> (Fleet, Served, Browser) {
    let fleet = Fleet::start(nodes);
    let flags = [
        "serve",
        "-w",
        &fleet.hosts(),
        "--state-dir",
        "/nonexistent",
        "--interval",
        "5s",
        "--timeout",
        "60s",
    ];
    let service = Served::start(Command::new(ROLLCALL).args(flags));
    let browser = Browser::open(&service.url);
    (fleet, service, browser)
}

fn typical(count: usize) -> impl Iterator<Item = SimulatedNode> {
    (0..count).map(move |place| SimulatedNode::typical(place, count))
}

#[test]
fn with_the_keyboard_alone_it_tells_what_is_free_and_wrong_and_tries_a_request() {
    let (fleet, service, page) = open(typical(12));
    page.await_text("#totals", "12 of 12");
    page.await_text("#findings", &fleet.name(4));
    page.press("#map", &RIGHT.repeat(4));
    page.await_text("#caption", &format!("{} has free", fleet.name(4)));
    page.press("#map", ENTER);
    page.await_text("#detail", "% of its peers' median");
    assert_eq!(
        page.eval("document.querySelectorAll('#detail svg').length"),
        4
    );
    page.press("#detail button", ESCAPE);

    page.press("th:nth-child(7) button", &ENTER.repeat(2));
    page.await_text("tbody tr", &format!("{}\t", fleet.name(4)));
    page.press("#search", "a100");
    page.await_text("#range", "1 to 2 of 2");
    assert_eq!(page.post("se/log", json!({"type": "browser"})), json!([]));

    page.press("[name=cores]", &format!("2{ENTER}"));
    page.await_text("#answer pre", "slots=1");
    page.press("[name=gpus]", &format!("5{ENTER}"));
    page.await_text("#answer", "has 4 GPUs, 5 asked");
    page.press("[name=mem]", &format!("8{ENTER}"));
    page.await_text("#answer", "a size needs a unit");

    fleet.change(11, |node| node.behaviour = Behaviour::HangUp);
    page.await_text("#totals", "× 1 down");
    assert_eq!(page.text("#stale"), "");
    service.process.signal(Signal::STOP);
    page.await_text("#stale", "stale");
    service.process.signal(Signal::CONT);
    wait_until("the banner to go", || page.text("#stale").is_empty());
    let outside = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
    assert_eq!(page.eval(outside), 0);
}

#[test]
fn it_fits_a_phone_and_follows_the_systems_colours_with_thousands_of_nodes() {
    let (_fleet, _service, page) = open(typical(2000));
    page.await_text("#totals", "2,000 of 2,000");
    page.press("#next", ENTER);
    page.await_text("#range", "26 to 50 of 2,000");
    page.devtools(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true}),
    );
    wait_until("the layout", || {
        page.eval("document.documentElement.scrollWidth") == 360
    });
    let ground = |scheme| {
        page.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        page.eval("getComputedStyle(document.body).backgroundColor")
    };
    let (light, dark) = (ground("light"), ground("dark"));
    page.press("#theme", ENTER);
    assert!(light != dark && ground("dark") == light);
}

#[test]
fn what_a_node_says_stays_text_and_another_site_reads_nothing() {
    let (markup, escaped) = (
        "<img src=x onerror=alert(1)>",
        "&lt;img src=x onerror=alert(1)>",
    );
    let (_fleet, service, page) = open([SimulatedNode::answering(&format!(
        "<status><check name='c' state='failed' reason='{escaped}'/></status>
         <capability><cpu model='{escaped}'/><gpu model='{escaped}'/><label name='{escaped}' value='x'/></capability>"
    ))]);
    page.await_text("tbody", markup);
    page.await_text("#findings", markup);
    page.press("[name=np]", ENTER);
    page.await_text("#answer", markup);
    page.press("tbody button", ENTER);
    page.await_text("#detail dl", &format!("{markup}=x"));
    assert_eq!(page.eval("document.images.length"), 1);

    page.post(
        "url",
        json!({"url": format!("http://other.test:{}/v1/nodes", service.address.port())}),
    );
    page.await_text("body", "is not a name of this service");
    let forged =
        "fetch('/v1/nodes', {headers: {'Sec-Rollcall': '1'}}).then(answer => answer.status)";
    assert_eq!(page.eval(forged), 403);
}
