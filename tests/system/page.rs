//! The service's web page, in headless Chromium.

use std::process::Command;

use rollcall_testbed::{Behaviour, Browser, Fleet, Served, Signal, SimulatedNode, wait_until};
use serde_json::{Value, json};

use crate::common::ROLLCALL;

// WebDriver names the special keys by these characters.
const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const ESCAPE: &str = "\u{e00c}";

/// The index of the slow node among the first typical nodes.
const SLOW_NODE: usize = 4;

/// A browser that shows the page of a service over simulated nodes.
struct Site {
    page: Browser,
    service: Served,
    fleet: Fleet,
}

impl Site {
    fn open(nodes: impl IntoIterator<Item = SimulatedNode>) -> Self {
        let fleet = Fleet::start(nodes);
        let mut command = Command::new(ROLLCALL);
        command.args(["serve", "-w", &fleet.hosts(), "--state-dir", "/nonexistent"]);
        command.args(["--interval", "5s", "--timeout", "60s"]);
        let service = Served::start(&mut command);
        Self {
            page: Browser::open(&service.url),
            service,
            fleet,
        }
    }

    fn with_typical_nodes(count: usize) -> Self {
        Self::open((0..count).map(|index| SimulatedNode::typical(index, count)))
    }
}

#[test]
fn with_the_keyboard_alone_it_tells_what_is_free_and_wrong_and_tries_a_request() {
    let site = Site::with_typical_nodes(12);
    let page = &site.page;
    let slow_node = site.fleet.name(SLOW_NODE);
    page.await_text("#totals", "12 of 12");
    page.await_text("#findings", &slow_node);

    open_the_slow_node_from_the_map(page, &slow_node);
    sort_and_search_the_table(page, &slow_node);
    let errors_in_console = page.post("se/log", json!({"type": "browser"}));
    assert_eq!(errors_in_console, json!([]));
    try_requests(page);

    site.fleet
        .change(11, |node| node.behaviour = Behaviour::HangUp);
    page.await_text("#totals", "× 1 down");
    check_the_banner_while_the_service_is_stopped(&site);

    let loaded_from_elsewhere = "performance.getEntriesByType('resource')
        .filter(it => !it.name.startsWith(location.origin)).length";
    assert_eq!(page.eval(loaded_from_elsewhere), 0);
}

fn open_the_slow_node_from_the_map(page: &Browser, slow_node: &str) {
    page.press("#map", &RIGHT.repeat(SLOW_NODE));
    page.await_text("#caption", &format!("{slow_node} has free"));
    page.press("#map", ENTER);
    page.await_text("#detail", "% of its peers' median");
    let charts = page.eval("document.querySelectorAll('#detail svg').length");
    assert_eq!(charts, 4);
    page.press("#detail button", ESCAPE);
}

fn sort_and_search_the_table(page: &Browser, slow_node: &str) {
    page.press("th:nth-child(7) button", &ENTER.repeat(2));
    page.await_text("tbody tr", &format!("{slow_node}\t"));
    page.press("#search", "a100");
    page.await_text("#range", "1 to 2 of 2");
}

fn try_requests(page: &Browser) {
    page.press("[name=cores]", &format!("2{ENTER}"));
    page.await_text("#answer pre", "slots=1");
    page.press("[name=gpus]", &format!("5{ENTER}"));
    page.await_text("#answer", "has 4 GPUs, 5 asked");
    page.press("[name=mem]", &format!("8{ENTER}"));
    page.await_text("#answer", "a size needs a unit");
}

fn check_the_banner_while_the_service_is_stopped(site: &Site) {
    assert_eq!(site.page.text("#stale"), "");
    site.service.process.signal(Signal::STOP);
    site.page.await_text("#stale", "stale");
    site.service.process.signal(Signal::CONT);
    wait_until("the banner to go", || site.page.text("#stale").is_empty());
}

/// The page's background colour when the system prefers `scheme`, which is `light` or `dark`.
fn background_under(page: &Browser, scheme: &str) -> Value {
    let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
    page.devtools("Emulation.setEmulatedMedia", media);
    page.eval("getComputedStyle(document.body).backgroundColor")
}

#[test]
fn it_fits_a_phone_and_follows_the_systems_colours_with_thousands_of_nodes() {
    let site = Site::with_typical_nodes(2000);
    let page = &site.page;
    page.await_text("#totals", "2,000 of 2,000");
    page.press("#next", ENTER);
    page.await_text("#range", "26 to 50 of 2,000");

    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true});
    page.devtools("Emulation.setDeviceMetricsOverride", phone);
    wait_until("the layout", || {
        page.eval("document.documentElement.scrollWidth") == 360
    });

    let light = background_under(page, "light");
    let dark = background_under(page, "dark");
    assert_ne!(light, dark);
    // The user's own choice wins over the system's.
    page.press("#theme", ENTER);
    assert_eq!(background_under(page, "dark"), light);
}

#[test]
fn what_a_node_says_stays_text_and_another_site_reads_nothing() {
    let markup = "<img src=x onerror=alert(1)>";
    let escaped = markup.replace('<', "&lt;");
    let site = Site::open([SimulatedNode::answering(&format!(
        "<status><check name='c' state='failed' reason='{escaped}'/></status>
         <capability>
           <cpu model='{escaped}'/>
           <gpu model='{escaped}'/>
           <label name='{escaped}' value='x'/>
         </capability>
         <availability><claim id='a' user='ana' name='{escaped}' cores='2'/></availability>"
    ))]);
    let page = &site.page;
    page.await_text("tbody", markup);
    page.await_text("#findings", markup);
    page.press("[name=np]", ENTER);
    page.await_text("#answer", markup);
    page.press("tbody button", ENTER);
    page.await_text("#detail dl", &format!("{markup}=x"));
    page.await_text("#detail dl", &format!("ana ({markup}), cores: 2"));
    // The page has one image of its own.
    assert_eq!(page.eval("document.images.length"), 1);

    // Another site's name leads to the service's address, as it does after DNS rebinding.
    let url = format!("http://other.test:{}/v1/nodes", site.service.address.port());
    page.post("url", json!({"url": url}));
    page.await_text("body", "is not a name of this service");
    let forged_request = "fetch('/v1/nodes', {headers: {'Sec-Rollcall': '1'}})
        .then(answer => answer.status)";
    assert_eq!(page.eval(forged_request), 403);
}
