//! The page of a large cluster.

use rollcall_testbed::{Behaviour, Browser, Input, SimulatedNode, assert_contains, wait_until};
use serde_json::{Value, json};

use super::site::Site;

/// The page's background colour when the system prefers `scheme`, which is `light` or `dark`.
fn background_under(page: &Browser, scheme: &str) -> Value {
    let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
    page.devtools("Emulation.setEmulatedMedia", media);
    page.eval("getComputedStyle(document.body).backgroundColor")
}

#[test]
fn it_fits_a_phone_and_follows_the_systems_colours_with_thousands_of_nodes() {
    const COUNT: usize = 2000;
    let nodes = (0..COUNT).map(|index| SimulatedNode::typical(index, COUNT));
    let site = Site::open(nodes, Input::Phone);
    let page = &site.page;
    page.await_text("#totals", "2,000 of 2,000");
    page.activate("#next");
    page.await_text("#range", "51 to 100 of 2,000");
    page.post("refresh", json!({}));
    page.await_text("#range", "51 to 100 of 2,000");
    // The totals and the findings stand above the tabs, and would move them from under a tap.
    page.await_text("#totals", "2,000 of 2,000");
    wait_until("the findings", || {
        !page.text("#findings").contains("Doctor is looking")
    });
    site.assert_layout();

    site.show_table("people");
    page.await_text("#gaps", "Past 500 nodes");

    let light = background_under(page, "light");
    let dark = background_under(page, "dark");
    assert_ne!(light, dark);
    // The user's own choice wins over the system's.
    page.activate("#theme");
    assert_eq!(background_under(page, "dark"), light);
}

#[test]
fn the_rest_of_a_list_of_names_can_be_opened() {
    let site = Site::open(
        vec![SimulatedNode::that(Behaviour::Refuse); 14],
        Input::Keyboard,
    );
    let page = &site.page;
    let last = site.fleet.name(13);

    assert!(!page.await_text("#findings", "and 8 more").contains(&last));
    page.activate("#findings button");
    page.await_text("#findings", &last);
    assert_eq!(page.text(":focus"), "fewer");
    page.activate(&format!("#findings [data-node='{last}']"));
    page.await_text("#detail", "is down");
    site.close_node();

    page.activate("#request .primary");
    assert!(!page.await_text("#answer", "and 10 more").contains(&last));
    page.activate("#answer summary");
    assert_contains(&page.text("#answer"), &last);
}
