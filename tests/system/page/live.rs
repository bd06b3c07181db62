//! The page while nodes change, while the service is away, and with nodes that are odd.

use std::process::Command;
use std::sync::Arc;

use rollcall_testbed::{
    Behaviour, Browser, Fleet, Input, Served, Signal, SimulatedNode, assert_contains, wait_until,
};
use serde_json::json;

use super::site::Site;
use super::workstations::index::{DOWN, MIXED, PAIR};
use crate::common::ROLLCALL;

fn set_free_cores(site: &Site, index: usize, free_cores: f64) {
    site.fleet.change(index, |node| {
        let availability = Arc::make_mut(node.answers.availability.as_mut().unwrap());
        availability.cpu.as_mut().unwrap().free_cores = Some(free_cores);
    });
}

#[test]
fn a_click_and_the_focus_outlive_a_figure_that_moves() {
    let site = Site::open(
        [SimulatedNode::up(8, 6.0), SimulatedNode::up(8, 4.0)],
        Input::Mouse,
    );
    let page = &site.page;
    page.await_text("#totals", "2 of 2");
    page.activate("#rows th.cores button");
    site.await_table();

    page.hold_at(page.middle_of(&site.link(0)));
    set_free_cores(&site, 0, 5.0);
    page.await_text(&site.row(0), "5 of 8");
    page.release();
    page.await_text("#detail", "5 of 8 cores");

    // The row moves while the dialog is open, and again after it has closed.
    set_free_cores(&site, 0, 3.0);
    page.await_text("#rows tbody tr:last-child", "3 of 8");
    site.close_node();
    assert_eq!(page.property(":focus", "dataset.node"), site.fleet.name(0));
    set_free_cores(&site, 0, 7.0);
    page.await_text("#rows tbody tr:first-child", "7 of 8");
    assert_eq!(page.property(":focus", "dataset.node"), site.fleet.name(0));

    page.press("#map", Browser::RIGHT);
    page.await_text("#caption", "has free: 4 of 8 cores");
    site.fleet
        .change(1, |node| node.behaviour = Behaviour::HangUp);
    page.await_text("#caption", " is down: ");
    let row = page.await_text(&site.row(1), "× down since ");
    assert!(!row.contains("or earlier"), "{row}");
}

#[test]
fn while_the_service_is_away_nothing_reads_as_up_or_as_fitting() {
    let mut site = Site::lab(Input::Mouse);
    site.page.activate("#request .primary");
    site.page.await_text("#answer", "It fits");

    site.service.process.signal(Signal::STOP);
    site.page.activate("#request .primary");
    assert_eq!(site.page.text("#answer"), "Asking the service…");
    site.page.await_text("#stale", "stale");
    site.service.process.signal(Signal::CONT);
    wait_until("the banner to go", || site.page.text("#stale").is_empty());

    site.open_node(MIXED);
    assert_contains(&site.page.text("#detail-title"), "● up");
    site.stop_service();
    site.page.await_text("#detail-title", "? unknown");
    let silence = "Nothing is known: the service does not answer.";
    assert_eq!(site.page.text("#detail-body"), silence);
    site.close_node();
    site.page
        .await_text("#range", "the service does not answer");

    site.page.activate("#request .primary");
    site.page
        .await_text("#answer", "The service does not answer");
    site.page
        .press("#map", &format!("{}{}", Browser::RIGHT, Browser::ENTER));
    site.page
        .await_text("#detail-title", &site.fleet.name(PAIR));
    site.page.await_text("#detail-body", silence);

    site.restart_service();
    site.page.await_text("#detail", "ben thesis");
    wait_until("the form's answer", || {
        site.page.text("#answer").contains("fit")
    });
}

#[test]
fn of_several_daemons_on_one_address_a_finding_opens_its_own() {
    let daemons = [
        "<check name='a' state='ok'/>",
        "<check name='b' state='warning'/>",
    ];
    let fleets = daemons.map(|check| {
        let sections = format!("<status ready='true'>{check}</status>");
        Fleet::start_on_localhost(SimulatedNode::answering(&sections))
    });
    let hosts = format!("{},{}", fleets[0].host(0), fleets[1].host(0));
    let mut command = Command::new(ROLLCALL);
    command.args(["serve", "-w", &hosts, "--state-dir", "/nonexistent"]);
    let service = Served::start(command.args(["--timeout", "60s"]));

    let page = Browser::open(&service.url, Input::Mouse);
    page.await_text("#findings", "check b warning");
    page.activate("#findings a");
    page.await_text("#detail", "Check b: warning");
    assert_contains(&page.text("#detail-title"), &fleets[1].host(0));
}

#[test]
fn what_a_node_says_stays_text_and_another_site_reads_nothing() {
    let markup = "<img src=x onerror=alert(1)>";
    let escaped = markup.replace('<', "&lt;");
    let node = SimulatedNode::answering(&format!(
        "<status><check name='{escaped}' state='failed' reason='{escaped}'/></status>
         <capability>
           <cpu model='{escaped}'/>
           <gpu uuid='a' model='{escaped}'/>
           <label name='{escaped}' value='x'/>
         </capability>
         <availability><claim id='a' user='ana' name='{escaped}' cores='2' age_s='1e300'/></availability>"
    ));
    let site = Site::open([node], Input::Mouse);
    let page = &site.page;
    page.await_text("#findings", &format!("--try-plugin '{markup}'"));
    for table in ["nodes", "people", "cards"] {
        site.show_table(table);
        page.await_text("#rows tbody", markup);
    }
    page.press("[name=np]", Browser::ENTER);
    page.await_text("#answer", markup);
    assert_contains(&site.open_node(0), &format!("{markup}=x"));
    page.await_text("#detail", &format!("ana {markup} job a 2 cores"));
    // The page has one image of its own.
    assert_eq!(page.eval("document.images.length"), 1);

    // Another site's name leads to the service's address, as it does after DNS rebinding.
    let port = site.service.address.port();
    page.go_to(&format!("http://other.test:{port}/page/people.json"));
    page.await_text("body", "is not a name of this service");
    let forged_request = "fetch('/v1/nodes', {headers: {'Sec-Rollcall': '1'}})
        .then(answer => answer.status)";
    assert_eq!(page.eval(forged_request), 403);
}

#[test]
fn a_full_shared_card_a_silent_drained_node_and_a_damaged_store_are_told_as_such() {
    let site = Site::lab(Input::Mouse);
    let share = json!({"gpu_model": "A100", "per_gpu": 2, "gpu_mem": "5G", "lasts_s": 600});
    site.post_as("ana", "/v1/claims", share.clone());
    site.search("shared");
    site.page.await_text(
        "#rows tbody",
        "1 of its 2 places are taken 75 GiB of 80 GiB",
    );
    site.post_as("ben", "/v1/claims", share);
    site.page
        .await_text("#rows tbody", "2 of its 2 places are taken 0 B of 80 GiB");

    site.post_as(
        "ben",
        "/v1/drains",
        json!({"hosts": site.fleet.name(DOWN), "reason": "repair"}),
    );
    site.show_table("nodes");
    site.search("repair");
    site.page
        .await_text(&site.row(DOWN), "; it does not answer");

    site.damage_store();
    site.show_table("people");
    site.page
        .await_text("#gaps", "Claims and drains are missing: ");
    site.show_table("cards");
    assert!(site.search("free").is_empty());
}

#[test]
fn a_double_click_opens_a_node_and_a_key_that_is_held_loses_no_letter() {
    let site = Site::open([SimulatedNode::up(8, 6.0)], Input::Mouse);
    let page = &site.page;
    page.await_element(&site.link(0));
    page.double_click_at(page.middle_of(&site.link(0)));
    page.await_text("#detail", "Facts");
    site.close_node();

    let text = "x".repeat(300);
    page.fill("#search", &text);
    assert_eq!(page.property("#search", "value"), text);
    wait_until("the address", || {
        page.eval("new URLSearchParams(location.search).get('search')") == text
    });
}
