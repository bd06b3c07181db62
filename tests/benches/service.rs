//! Measures one service on 10,000 simulated nodes that each report once a second.
//!
//! These environment variables change the run:
//!
//! - `NODES` is the number of nodes.
//! - `SOAK_MINUTES` is the length of the last part, in which nodes keep failing.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rollcall_client::{Request, map, model};
use rollcall_testbed::{Behaviour, Figure, LargeFleet, Served, milliseconds, setting, wait_until};
use tempfile::TempDir;

const HOSTS_FILE: &str = "hosts";
const PICK_16_NODES: &str = r#"{"np": 16, "per_node": 1, "reasons": false}"#;
const PICK_WITH_REASONS: &str = r#"{"np": 16, "per_node": 1}"#;
const PICK_16_CARDS: &str = r#"{"np": 16, "gpus": 1, "reasons": false}"#;
const PICK_ROUNDS: usize = 21;
/// A round of the soak asks for each of these paths, with a map after each, and takes 10 s.
const SOAK_PATHS: [&str; 5] = [
    "/v1/summary",
    "/v1/findings",
    "/v1/summary",
    "/v1/nodes",
    "/v1/targets",
];
const SOAK_SECONDS_PER_PATH: f64 = 2.0;
const SOAK_ROUNDS_PER_MINUTE: usize = 6;

fn seconds(work: impl FnOnce()) -> f64 {
    milliseconds(work) / 1000.0
}

fn start_service(directory: &Path, flags: &[&str]) -> Served {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    Served::start(command.arg("serve").args(flags).current_dir(directory))
}

/// How many cores a service keeps busy, as a mean over 20 s.
fn busy_cores(service: &Served) -> f64 {
    let cpu_seconds_before = service.metric("service_cpu_seconds_total");
    let elapsed_seconds = seconds(|| sleep(Duration::from_secs(20)));
    (service.metric("service_cpu_seconds_total") - cpu_seconds_before) / elapsed_seconds
}

fn resident_mib(service: &Served) -> f64 {
    service.metric("service_resident_bytes") / f64::from(1 << 20)
}

/// Times one map. A refusal counts as an answer, since at times no node is up.
fn pick_ms(service: &Served) -> f64 {
    milliseconds(|| {
        let response = service.ask("POST /v1/map", PICK_16_NODES);
        assert!(matches!(response.status, 200 | 409));
    })
}

/// The nodes, and the service that collects from them.
struct Cluster {
    service: Served,
    fleet: LargeFleet,
    node_count: usize,
    directory: TempDir,
}

impl Cluster {
    fn start(node_count: usize) -> Self {
        let fleet = LargeFleet::start(node_count);
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(HOSTS_FILE), &fleet.hosts).unwrap();
        let flags = ["-f", HOSTS_FILE, "--state-dir", "."];
        Self {
            service: start_service(directory.path(), &flags),
            fleet,
            node_count,
            directory,
        }
    }

    fn all_are_up(&self) -> bool {
        self.service.nodes_up() == self.node_count
    }

    fn change_all(&mut self, behaviour: &Behaviour) {
        self.fleet.change(0..self.node_count, behaviour);
    }

    /// Measures the service while its nodes report all at once, and then each at its own instant.
    fn measure_the_steady_state(&mut self) {
        wait_until("the nodes", || self.all_are_up());
        for (name, is_aligned) in [
            ("all at one instant", true),
            ("spread over the second", false),
        ] {
            self.fleet.set_aligned(is_aligned);
            sleep(Duration::from_secs(3));
            let cores = busy_cores(&self.service);
            let picks_ms = Figure::of(5 * PICK_ROUNDS, || {
                sleep(Duration::from_millis(37));
                pick_ms(&self.service)
            });
            assert!(self.all_are_up());
            println!("| Reports {name} | {cores:.2} cores; a pick takes {picks_ms} ms |");
        }
        let node_kib = resident_mib(&self.service) * 1024.0 / self.node_count as f64;
        println!("| Memory a node, all included, KiB | {node_kib:.1} |");
    }

    /// Times picks through the service, in turns with the mapper alone on a copy of the same nodes.
    fn measure_picks(&self) {
        let xml = self.service.ask("GET /v1/nodes?format=xml", "").body;
        let copy = model::Cluster::from_xml(xml.as_bytes()).unwrap();
        let sixteen_nodes = Request::new(16).per_node(1);
        let picks = [
            ("16 nodes", PICK_16_NODES, sixteen_nodes.clone()),
            (
                "16 nodes, with a reason for each other",
                PICK_WITH_REASONS,
                sixteen_nodes,
            ),
            ("16 cards", PICK_16_CARDS, Request::new(16).gpus(1)),
        ];
        for (name, body, request) in picks {
            let mut served_ms = Figure::default();
            let mut alone_ms = Figure::default();
            for _ in 0..PICK_ROUNDS {
                sleep(Duration::from_millis(100));
                served_ms.push(milliseconds(|| {
                    assert_eq!(self.service.ask("POST /v1/map", body).status, 200);
                }));
                // The best of three finds the copy in the processor's caches.
                let three =
                    Figure::of(3, || milliseconds(|| assert!(map(&copy, &request).is_ok())));
                alone_ms.push(three.least());
            }
            let ratio = served_ms.median() / alone_ms.median();
            println!("| Pick {name}, ms | {served_ms}; {ratio:.1} times the mapper alone |");
        }
    }

    /// Times how soon the service shows `state` for a node that starts to behave so.
    fn measure_noticing(&mut self, behaviour: &Behaviour, state: &str) {
        let summary = self.service.get("/v1/summary");
        let first_node = summary["nodes"][0]["name"].as_str().unwrap();
        let path = format!("/v1/nodes/{first_node}");

        self.fleet.change(0..1, behaviour);
        let time_s = seconds(|| wait_until(state, || self.service.get(&path)["state"] == state));
        println!("| From {behaviour:?} to `{state}`, s | {time_s:.2} |");
        self.fleet.change(0..1, &Behaviour::Answer);
        wait_until("the nodes", || self.all_are_up());
    }

    /// Takes all nodes away for 30 s, and asks for maps until all are back.
    fn measure_an_outage(&mut self) {
        let mut picks_ms = Figure::default();
        self.change_all(&Behaviour::HangUp);
        for _ in 0..300 {
            sleep(Duration::from_millis(100));
            picks_ms.push(pick_ms(&self.service));
        }
        self.change_all(&Behaviour::Answer);
        let time_s = seconds(|| {
            wait_until("the nodes", || {
                picks_ms.push(pick_ms(&self.service));
                self.all_are_up()
            });
        });
        println!("| From the return of all, after 30 s away, to a whole view, s | {time_s:.1} |");
        println!("| The slowest map meanwhile, ms | {:.0} |", picks_ms.most());
    }

    /// Makes another tenth of the nodes hang up or fall silent. In every second round, some nodes
    /// also leave the hosts file.
    fn disturb(&mut self, round: usize) {
        let first = round % 10 * self.node_count / 10;
        let tenth = first..first + self.node_count / 10;
        let failures = [Behaviour::HangUp, Behaviour::Silent];
        self.change_all(&Behaviour::Answer);
        self.fleet.change(tenth, &failures[round / 3 % 2]);

        let all_hosts = self.fleet.hosts.as_str();
        let hosts = match (round % 2, all_hosts.split_once(',')) {
            (0, Some((_first_range, others))) => others,
            _ => all_hosts,
        };
        fs::write(self.directory.path().join(HOSTS_FILE), hosts).unwrap();
    }

    fn ask_for_one_round(&self) {
        for path in SOAK_PATHS {
            let time_s = seconds(|| {
                let response = self.service.ask(&format!("GET {path}"), "");
                assert_eq!(response.status, 200);
                pick_ms(&self.service);
            });
            let pause_s = (SOAK_SECONDS_PER_PATH - time_s).max(0.0);
            sleep(Duration::from_secs_f64(pause_s));
        }
    }

    /// Shows whether the service's memory grows while nodes keep failing and clients keep asking.
    fn soak(&mut self, minutes: usize) {
        // This client subscribes to the events, and never reads them.
        let mut subscriber = TcpStream::connect(self.service.address).unwrap();
        subscriber
            .write_all(b"GET /v1/events HTTP/1.0\r\n\r\n")
            .unwrap();

        let mut sizes_mib = Vec::new();
        for round in 0..minutes * SOAK_ROUNDS_PER_MINUTE {
            self.disturb(round);
            self.ask_for_one_round();
            sizes_mib.push(resident_mib(&self.service));
        }
        let peaks: Vec<String> = sizes_mib
            .chunks(2 * SOAK_ROUNDS_PER_MINUTE)
            .map(|sizes| format!("{:.0}", Figure(sizes.to_vec()).most()))
            .collect();
        let peaks = peaks.join(", ");
        println!("| The most memory in each 2 min of the soak, MiB | {peaks} |");
    }
}

fn main() {
    LargeFleet::simulate_if_asked();
    let node_count = setting("NODES", 10_000);
    let mut cluster = Cluster::start(node_count);

    println!("| {node_count} nodes | |");
    println!("|---|---|");
    cluster.measure_the_steady_state();
    cluster.measure_picks();
    cluster.measure_noticing(&Behaviour::HangUp, "down");
    cluster.measure_noticing(&Behaviour::Silent, "late");
    cluster.measure_an_outage();
    cluster.soak(setting("SOAK_MINUTES", 20));
}
