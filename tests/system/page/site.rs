//! A browser that shows the page of a service over simulated nodes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rollcall_testbed::{
    Browser, Finished, Fleet, Input, Served, Signal, SimulatedNode, finish, wait_until,
};
use serde_json::json;
use tempfile::TempDir;

use super::workstations::{self, index};
use crate::common::ROLLCALL;

pub struct Site {
    pub page: Browser,
    pub service: Served,
    pub fleet: Fleet,
    directory: TempDir,
}

fn start_service(directory: &TempDir, listen: &str) -> Served {
    let mut command = Command::new(ROLLCALL);
    command.args(["serve", "-f", "hosts", "--state-dir", "claims"]);
    command.args(["--token-file", "tokens", "--listen", listen]);
    command.args(["--interval", "5s", "--timeout", "60s"]);
    Served::start(command.current_dir(directory))
}

fn token_of(user: &str) -> String {
    format!("the-token-of-{user}-0123")
}

impl Site {
    pub fn open(nodes: impl IntoIterator<Item = SimulatedNode>, input: Input) -> Self {
        let fleet = Fleet::start(nodes);
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("hosts"), fleet.hosts()).unwrap();
        let tokens = directory.path().join("tokens");
        let lines = format!("{} ana\n{} ben\n", token_of("ana"), token_of("ben"));
        fs::write(&tokens, lines).unwrap();
        fs::set_permissions(tokens, fs::Permissions::from_mode(0o600)).unwrap();

        let service = start_service(&directory, "127.0.0.1:0");
        Self {
            page: Browser::open(&service.url, input),
            service,
            fleet,
            directory,
        }
    }

    /// The lab of [`workstations`]. Ben has booked an RTX 4090, and ana has drained a node.
    pub fn lab(input: Input) -> Self {
        let site = Self::open(workstations::all(), input);
        site.page.await_text("#totals", "7 of 9");
        let booking = json!({"gpus": 1, "gpu_model": "4090", "lasts_s": 7200, "note": "thesis"});
        site.post_as("ben", "/v1/claims", booking);
        let drain = json!({"hosts": site.fleet.name(index::SPARE), "reason": "new fan"});
        site.post_as("ana", "/v1/drains", drain);
        site.page.go_to(&site.service.url);
        site.page.await_text("#totals", "6 of 9");
        site
    }

    pub fn post_as(&self, user: &str, path: &str, body: serde_json::Value) {
        let authorization = format!("Authorization: Bearer {}", token_of(user));
        let line = format!("POST {path}");
        let address = self.service.address;
        let reply = rollcall_testbed::request(address, &line, &[&authorization], &body.to_string());
        assert_eq!(reply.status, 201, "{reply:?}");
    }

    /// Runs `rollcall` as a client of the service. `line` is split at its spaces.
    pub fn run(&self, line: &str) -> Finished {
        let mut command = Command::new(ROLLCALL);
        finish(
            command
                .args(line.split(' '))
                .args(["--from", &self.service.url]),
        )
    }

    /// Leaves a file in the service's store that cannot be read.
    pub fn damage_store(&self) {
        fs::write(
            self.directory.path().join("claims/claim-0123456789.json"),
            "{",
        )
        .unwrap();
    }

    pub fn stop_service(&mut self) {
        self.service.process.signal(Signal::KILL);
        self.service.process.finish();
    }

    /// Starts the service again, at the same address.
    pub fn restart_service(&mut self) {
        self.service = start_service(&self.directory, &self.service.address.to_string());
    }

    /// The selector of the link to a node in the table.
    pub fn link(&self, node: usize) -> String {
        format!("#rows a[data-node='{}']", self.fleet.name(node))
    }

    /// The selector of a node's row, in the table of nodes.
    pub fn row(&self, node: usize) -> String {
        format!(
            "#rows tr:has({})",
            self.link(node).trim_start_matches("#rows ")
        )
    }

    /// Waits until the table shows what the address asks for.
    pub fn await_table(&self) {
        self.page.await_element("#rows[aria-busy=false]");
    }

    pub fn show_table(&self, name: &str) {
        self.page.activate(&format!("#tabs [data-table={name}]"));
        self.page.await_element(&format!("#rows.{name}-table"));
    }

    /// Searches the table, and returns the text of each row.
    pub fn search(&self, text: &str) -> Vec<String> {
        self.page.fill("#search", text);
        self.rows()
    }

    pub fn rows(&self) -> Vec<String> {
        self.await_table();
        let count = self.page.property("#rows tbody", "rows.length");
        let numbers = 1..=count.as_u64().unwrap();
        numbers
            .map(|number| {
                self.page
                    .text(&format!("#rows tbody tr:nth-child({number})"))
            })
            .collect()
    }

    /// Opens a node from the table, and returns the text of its dialog.
    pub fn open_node(&self, node: usize) -> String {
        self.page.activate(&self.link(node));
        self.page.await_text("#detail", "Facts")
    }

    pub fn close_node(&self) {
        self.page.activate("#detail .heading button");
        self.await_closed_node();
    }

    pub fn await_closed_node(&self) {
        let is_closed =
            "!document.querySelector('#detail').open && !location.search.includes('node=')";
        wait_until("the dialog to close", || self.page.eval(is_closed) == true);
    }

    /// Asserts that nothing is cut off, and on a phone that everything is large enough to tap.
    #[track_caller]
    pub fn assert_layout(&self) {
        let shown =
            "[...(document.querySelector('dialog[open]') ?? document).querySelectorAll(SELECTOR)]
            .filter(it => it.checkVisibility())";
        let offenders = |selector: &str, test: &str| {
            let elements = shown.replace("SELECTOR", &json!(selector).to_string());
            self.page.eval(&format!(
                "{elements}.filter(it => {test}).map(it => it.outerHTML)"
            ))
        };
        let is_cut = "it.scrollWidth > it.clientWidth + 1
            || it.getBoundingClientRect().right > document.documentElement.clientWidth";
        assert_eq!(
            offenders("td, th, dd, li, .panel, .heading", is_cut),
            json!([])
        );

        if self.page.input == Input::Phone {
            assert_eq!(self.page.eval("document.documentElement.scrollWidth"), 390);
            let targets = "a, button, select, summary, label, input:not([type=checkbox])";
            let is_small = "Math.min(it.offsetWidth, it.offsetHeight) < 44";
            assert_eq!(offenders(targets, is_small), json!([]));
        }
    }
}
