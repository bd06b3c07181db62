//! What a member of a lab does with the page: by mouse, by keyboard, and on a phone.

use rollcall_testbed::{Browser, Input, assert_contains, text_between, wait_until};
use serde_json::json;

use super::site::Site;
use super::workstations::index::{DOWN, HUNG, MIXED, PAIR, SLOW, SMALL, SPARE, UNREADY};

#[test]
fn by_mouse_a_lab_member_gets_every_answer() {
    ask_everything(Input::Mouse);
}

#[test]
fn by_keyboard_a_lab_member_gets_every_answer() {
    ask_everything(Input::Keyboard);
}

#[test]
fn on_a_phone_a_lab_member_gets_every_answer() {
    ask_everything(Input::Phone);
}

fn ask_everything(input: Input) {
    let site = Site::lab(input);
    the_totals_are_those_of_status(&site);
    each_card_has_a_row(&site);
    cards_are_searched_and_sorted(&site);
    people_have_names_and_times(&site);
    findings_belong_to_their_nodes(&site);
    a_node_that_is_not_up_says_since_when(&site);
    the_address_holds_the_view(&site);
    a_dialog_closes_and_gives_the_focus_back(&site);
    a_request_gives_a_command_and_a_hostfile(&site);
    assert_eq!(
        site.page.post("se/log", json!({"type": "browser"})),
        json!([])
    );
    // The browser logs each refusal as an error.
    a_refusal_speaks_of_the_form(&site);

    let loaded_from_elsewhere = "performance.getEntriesByType('resource')
        .filter(it => !it.name.startsWith(location.origin)).length";
    assert_eq!(site.page.eval(loaded_from_elsewhere), 0);
}

/// Asserts that there is one row, and that it has all of `parts`.
#[track_caller]
fn assert_only_row(rows: &[String], parts: &[&str]) {
    assert_eq!(rows.len(), 1, "{rows:#?}");
    for part in parts {
        assert_contains(&rows[0], part);
    }
}

fn the_totals_are_those_of_status(site: &Site) {
    let status = site.run("status").success();
    let totals = site.page.text("#totals");
    assert_contains(&status, "79.0 of 88 cores");
    assert_contains(&totals, "Cores free 79 of 88");
    assert_contains(&status, "4 of 7 GPUs, 1 GPU unknown");
    assert_contains(&totals, "GPUs free 4 of 7 ? 1 more unknown");
}

fn each_card_has_a_row(site: &Site) {
    site.page.await_text("#range", "1 to 10 of 10");
    site.assert_layout();
    let busy = [
        "RTX A6000 ◆ claimed 0 B of 48 GiB 97%",
        "36,400 GFLOP/s 690 GB/s",
        "ana python 36 GiB, since ",
        "ana finetune since ",
        "until the job ends",
    ];
    assert_only_row(&site.search("atlas a6000"), &busy);
    assert_only_row(&site.search("t400"), &["● free 2 GiB of 2 GiB 0%"]);
    assert_only_row(
        &site.search("thesis"),
        &["4090 ◆ claimed", "ben thesis", "(1 h 5"],
    );
    assert_only_row(
        &site.search("ember"),
        &["? unknown nvidia-smi: it is being asked again"],
    );
    assert_only_row(
        &site.search("grove"),
        &["■ closed its node is drained: new fan 0 B of"],
    );
}

fn cards_are_searched_and_sorted(site: &Site) {
    let free = site.search("free");
    assert_eq!(free.len(), 4, "{free:#?}");
    assert!(free.iter().all(|row| row.contains("● free")), "{free:#?}");

    site.page.activate("#rows th.speed button");
    assert_contains(&site.rows()[0], "RTX 4090");
    site.page.activate("#rows th.speed button");
    assert_contains(&site.rows()[0], "T400");
    site.page.activate("#rows th.memory button");
    assert_contains(&site.rows()[0], "80 GiB of 80 GiB");

    let first = site.fleet.name(MIXED);
    let (network, _) = first.rsplit_once('.').unwrap();
    assert_eq!(site.search(&format!("{network}.[2-3] !claimed")).len(), 3);
    assert!(site.search("h100").is_empty());
    site.page.await_text("#range", "Nothing matches.");
}

fn people_have_names_and_times(site: &Site) {
    site.show_table("people");
    assert_eq!(site.search("").len(), 6);
    site.assert_layout();
    let job = [
        "ana finetune job j1",
        "card 0, NVIDIA RTX A6000 4 cores, 16 GiB",
        "1 h 30 min ago",
    ];
    assert_only_row(&site.search("finetune"), &job);
    assert_only_row(
        &site.search("ben claim"),
        &["thesis", "RTX 4090", " min left"],
    );
    assert_only_row(
        &site.search("drain"),
        &["ana new fan", "min ago", "someone resumes it"],
    );
    assert_only_row(
        &site.search("matlab"),
        &["ben matlab process 77", "1 core", "1 d 1 h ago"],
    );
    // A process that has both a card and cores is listed once.
    assert_only_row(&site.search("python"), &["36 GiB of card 0", "3.9 cores"]);
    assert_contains(&site.page.text("#gaps"), &site.fleet.name(DOWN));
}

fn findings_belong_to_their_nodes(site: &Site) {
    let page = &site.page;
    site.show_table("nodes");
    let models = [
        "atlas",
        "0 of 1 NVIDIA RTX A6000 1 of 1 NVIDIA T400",
        "9.4 Gbit/s",
    ];
    assert_only_row(&site.search("t400"), &models);
    assert_only_row(
        &site.search("ember"),
        &["? of 1 NVIDIA RTX 3090 ? 1 unknown"],
    );
    assert_eq!(site.search("free").len(), 4);
    assert_only_row(&site.search("ana !up"), &["grove"]);
    assert_eq!(site.search("suspect up").len(), 2);
    assert_contains(&page.text(&site.row(SLOW)), "! suspect: slow");
    site.assert_layout();

    let dialog = site.open_node(SLOW);
    assert_contains(&page.text("#detail-title"), "! suspect: slow");
    assert_contains(&dialog, "Findings");
    assert_contains(&dialog, "60% of the median of 6 peers");
    assert_contains(
        &dialog,
        &format!("rollcall bench -w tcp://{}", site.fleet.host(SLOW)),
    );
    site.assert_layout();
    site.close_node();

    // This node has fewer cores than the others with its CPU.
    let dialog = site.open_node(SMALL);
    assert_contains(
        &dialog,
        "Link Sends 94 Mbit/s Receives 94 Mbit/s Latency 42 µs",
    );
    assert_contains(
        &dialog,
        "one core: 60.0 GFLOP/s, 100% of the median of 7 peers",
    );
    assert!(!dialog.contains("No other node"), "{dialog}");
    site.close_node();

    assert_ne!(corner_of_cell(page, SLOW), corner_of_cell(page, PAIR));
    assert_eq!(corner_of_cell(page, SLOW), corner_of_cell(page, SMALL));
    assert_ne!(corner_of_cell(page, SLOW), corner_of_cell(page, HUNG));
    assert_contains(&page.text("#findings"), "rollcalld --try-plugin scratch");
}

/// The middle of a node's cell in the map, and the distance to the next cell, in the map's pixels.
const CELL: &str = "(index => {
    const map = document.querySelector('#map');
    const columns = Math.ceil(map.clientWidth / 108);
    const pitch = Math.floor(map.width / columns);
    return [(index % columns + 0.5) * pitch, (Math.floor(index / columns) + 0.5) * pitch, pitch];
})";

/// The colour near the top right corner of a node's cell.
fn corner_of_cell(page: &Browser, node: usize) -> serde_json::Value {
    page.eval(&format!(
        "(([x, y, pitch]) => [...document.querySelector('#map').getContext('2d')
            .getImageData(x + pitch * 0.38, y - pitch * 0.44, 1, 1).data])({CELL}({node}))"
    ))
}

fn a_node_that_is_not_up_says_since_when(site: &Site) {
    site.search("!up");
    assert_contains(&site.page.text(&site.row(SPARE)), "■ drained by ana since ");
    assert_contains(&site.page.text(&site.row(UNREADY)), "/scratch is full");
    assert_contains(&site.page.text(&site.row(DOWN)), "× down since ");

    let dialog = site.open_node(DOWN);
    assert_contains(&dialog, " or earlier)");
    assert_contains(&dialog, "Its speed is not known.");
    assert!(!dialog.contains("bench"), "{dialog}");
    site.close_node();
}

fn the_address_holds_the_view(site: &Site) {
    let page = &site.page;
    site.search("nvidia up");
    page.activate("#rows th.node button");
    page.activate("#rows th.node button");
    page.press("#metric", "m");
    let rows = site.rows();
    site.open_node(PAIR);

    // A colleague gets the address.
    let address = page.eval("location.href");
    page.go_to("about:blank");
    page.go_to(address.as_str().unwrap());
    page.await_text("#detail", "ben thesis");
    site.close_node();
    assert_eq!(page.property("#metric", "value"), "bytes");
    assert_eq!(page.property("#search", "value"), "nvidia up");
    assert_eq!(site.rows(), rows);
    assert_contains(&rows[0], "ember");

    site.open_node(MIXED);
    page.post("refresh", json!({}));
    page.await_text("#detail", "ben matlab");
    site.assert_layout();
    page.post("back", json!({}));
    site.await_closed_node();
    assert_eq!(site.rows(), rows);
}

fn a_dialog_closes_and_gives_the_focus_back(site: &Site) {
    let page = &site.page;
    site.open_node(MIXED);
    match page.input {
        Input::Keyboard => page.press("#detail .heading button", Browser::ESCAPE),
        Input::Mouse | Input::Phone => {
            page.click_at(page.middle_of("#detail-title"));
            assert_eq!(page.property("#detail", "open"), true);
            page.click_at((200.0, 4.0));
        }
    }
    site.await_closed_node();
    assert_eq!(
        page.property(":focus", "dataset.node"),
        site.fleet.name(MIXED)
    );

    if page.input == Input::Keyboard {
        page.press("#map", &format!("{}{}", Browser::RIGHT, Browser::ENTER));
    } else {
        page.middle_of("#map");
        let point = page.eval(&format!(
            "(([x, y]) => (({{left, top}}) => [left + x / devicePixelRatio, top + y / devicePixelRatio])
                (document.querySelector('#map').getBoundingClientRect()))({CELL}({PAIR}))"
        ));
        page.click_at((point[0].as_f64().unwrap(), point[1].as_f64().unwrap()));
    }
    page.await_text("#detail", "Host name birch");
    site.close_node();
    assert_eq!(page.property(":focus", "id"), "map");
}

/// Presses a Copy button, and returns what can be pasted then.
fn copy(page: &Browser, name: &str) -> String {
    page.activate(&format!(".{name} button"));
    page.await_text(&format!(".{name} button"), "Copied");
    page.eval("document.body.append(document.createElement('textarea'))");
    page.press_with_control("textarea", 'v');
    let pasted = page.property("textarea", "value");
    page.property("textarea", "remove()");
    pasted.as_str().unwrap().trim().to_owned()
}

fn a_request_gives_a_command_and_a_hostfile(site: &Site) {
    let page = &site.page;
    assert_contains(&page.text("main"), "Trying reserves nothing for you");
    page.fill("[name=np]", "2");
    page.fill("[name=gpu_mem]", "30G");
    page.fill("[name=gpu_model]", "RTX 4090, a100");
    page.fill("[name=per_gpu]", "2");
    page.activate("[name=same_gpu_model]");
    page.fill("#program", "python train.py");
    page.activate("#request .primary");
    page.await_text("#answer", "2 ranks; card 1, NVIDIA A100 80GB");
    site.assert_layout();

    let flags = "--np 2 --gpu-mem 30G --gpu-model 'RTX 4090' --gpu-model a100 --per-gpu 2 \
                 --same-gpu-model";
    let command = format!(
        "rollcall run --from {} {flags} -- python train.py",
        site.service.url
    );
    assert_eq!(copy(page, "command"), command);
    assert_eq!(
        copy(page, "hostfile"),
        format!("{} slots=2", site.fleet.name(2))
    );

    page.press("[name=np]", "0");
    wait_until("the answer to go", || page.text("#answer").is_empty());
}

fn a_refusal_speaks_of_the_form(site: &Site) {
    let page = &site.page;
    page.fill("[name=gpu_mem]", "");
    page.activate("#request .primary");
    page.await_text("#answer", "Ranks a GPU: it needs “Memory a GPU”");
    assert_eq!(page.property("[aria-invalid=true]", "name"), "per_gpu");

    page.fill("[name=per_gpu]", "");
    page.fill("[name=mem]", "8");
    page.activate("#request .primary");
    let answer = page.await_text("#answer", "a size needs a unit");
    assert_eq!(
        text_between(&answer, "refused ", ":"),
        Some("Memory a rank")
    );

    page.fill("[name=mem]", "");
    page.activate("#request .primary");
    page.await_text("#answer", "20 ranks cannot be placed now");
}
