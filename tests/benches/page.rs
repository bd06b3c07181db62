//! Times the web page in Chromium, on 10,000 simulated nodes of 8 cards that report each second.
//!
//! The browser takes the times by its own clock. Beside each stands its ratio to the time in which
//! the same browser fetches and parses `/v1/nodes`, as a page would that searched by itself.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rollcall_testbed::{Browser, Figure, Input, LargeFleet, Served, wait_until};
use serde_json::json;

const NODES: usize = 10_000;
const CARDS: usize = 8;
const ROUNDS: usize = 15;

/// Gives the time at which the table shows what the address asks for, and has been painted.
const WHEN_SHOWN: &str = "window.whenShown = () => new Promise(resolve => {
    const check = () => {
        const isShown = document.querySelector('#rows[class][aria-busy=false]');
        requestAnimationFrame(isShown ? () => setTimeout(() => resolve(performance.now())) : check);
    };
    check();
});
window.loadedAt = whenShown();";

/// Each search, with its table and its order.
const SEARCHES: [(&str, &str, &str); 6] = [
    ("cards", "free a100", "-speed"),
    ("cards", "user123", ""),
    ("cards", "a", "node"),
    ("cards", "n[100-5000]", "-memory"),
    ("nodes", "suspect", "-cores"),
    ("people", "python", "who"),
];

fn milliseconds(page: &Browser, promise: &str) -> f64 {
    page.eval(promise).as_f64().unwrap()
}

/// From the start of the navigation until the totals, the map and the first rows are painted.
fn load_ms(page: &Browser, url: &str) -> f64 {
    page.go_to("about:blank");
    page.go_to(url);
    milliseconds(page, "loadedAt")
}

/// From a change of the search box until its rows are painted.
fn search_ms(page: &Browser, text: &str) -> f64 {
    let search = |text: &str| {
        let script = format!(
            "(async () => {{
                const start = performance.now();
                const box = document.querySelector('#search');
                box.value = {};
                box.dispatchEvent(new Event('input'));
                return await whenShown() - start;
            }})()",
            json!(text)
        );
        milliseconds(page, &script)
    };
    search("");
    // The search may meet any moment of the page's own refreshes.
    sleep(Duration::from_millis(fastrand::u64(..1000)));
    let time_ms = search(text);
    assert!(
        page.text("#range").starts_with("1 to "),
        "{text} finds nothing"
    );
    time_ms
}

fn whole_view_ms(page: &Browser) -> f64 {
    let script = "(async () => {
        const start = performance.now();
        await (await fetch('v1/nodes')).json();
        return performance.now() - start;
    })()";
    milliseconds(page, script)
}

fn main() {
    LargeFleet::simulate_if_asked();
    fastrand::seed(1);
    let fleet = LargeFleet::with_cards(NODES, CARDS);
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("hosts"), &fleet.hosts).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    command.args(["serve", "-f", "hosts", "--state-dir", "."]);
    let service = Served::start(command.current_dir(&directory));
    wait_until("the nodes", || service.nodes_up() == NODES);

    let page = Browser::open(&format!("{}/healthz", service.url), Input::Mouse);
    page.devtools(
        "Page.addScriptToEvaluateOnNewDocument",
        json!({"source": WHEN_SHOWN}),
    );

    let mut figures = vec![(
        "Load the page".to_owned(),
        Figure::of(ROUNDS, || load_ms(&page, &service.url)),
    )];
    assert_eq!(page.text("#range"), "1 to 50 of 80,000");
    for (table, text, sort) in SEARCHES {
        load_ms(
            &page,
            &format!("{}/?table={table}&sort={sort}", service.url),
        );
        let order = if sort.is_empty() {
            String::new()
        } else {
            format!(", by {}", sort.trim_start_matches('-'))
        };
        let work = format!("Search the {table} for `{text}`{order}");
        figures.push((work, Figure::of(ROUNDS, || search_ms(&page, text))));
    }
    let whole_view = Figure::of(3, || whole_view_ms(&page));

    println!("| {NODES} nodes of {CARDS} cards | ms | Against the whole view |");
    println!("|---|---|---|");
    for (work, figure) in figures {
        println!(
            "| {work} | {figure} | 1/{:.0} |",
            whole_view.median() / figure.median()
        );
    }
    println!("| Fetch and parse the whole view | {whole_view} | 1 |");
}
