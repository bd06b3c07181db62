//! What the site costs while all nodes answer, and how long a pick and a claim take.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{Figure, Served, milliseconds, usage};

use crate::site::{Site, ask_as_admin, start_reader, wait_until_up};

/// It is long enough for each service to examine its nodes at least once.
const MEASURING_TIME: Duration = Duration::from_secs(40);
const ROUNDS: usize = 41;
const PICK_16_NODES: &str = r#"{"np": 16, "per_node": 1, "reasons": false}"#;
const PICK_16_CARDS: &str = r#"{"np": 16, "gpus": 1, "reasons": false}"#;

/// The processes that do one job.
struct Part {
    name: String,
    pids: Vec<u32>,
}

impl Part {
    fn total(&self, figure: fn(u32) -> f64) -> f64 {
        self.pids.iter().map(|pid| figure(*pid)).sum()
    }
}

fn parts(site: &Site) -> [Part; 3] {
    let collectors = site.collectors.iter().map(|it| it.process.id());
    [
        Part {
            name: format!("{} collectors", site.collectors.len()),
            pids: collectors.collect(),
        },
        Part {
            name: "3 NATS servers".into(),
            pids: site.nats.pids(),
        },
        Part {
            name: "The reader".into(),
            pids: vec![site.reader.process.id()],
        },
    ]
}

/// The bytes that all clients together have sent to NATS (`in_bytes`) or got from it (`out_bytes`).
fn client_bytes(site: &Site, direction: &str) -> f64 {
    let mut total = 0.0;
    for server in 0..site.nats.pids().len() {
        let report = site.nats.monitor(server, "/connz");
        for client in report["connections"].as_array().into_iter().flatten() {
            total += client[direction].as_f64().unwrap();
        }
    }
    total
}

fn measure_the_steady_state(site: &mut Site) {
    let parts = parts(site);
    let start = Instant::now();
    let reports_before = site.fleet.replies_sent();
    let cpu_us_before = parts.each_ref().map(|part| part.total(usage::cpu_us));
    let written_before = client_bytes(site, "in_bytes");
    let read_before = client_bytes(site, "out_bytes");
    let mut peaks_kib = [0.0_f64; 3];
    while start.elapsed() < MEASURING_TIME {
        sleep(Duration::from_secs(1));
        for (peak_kib, part) in peaks_kib.iter_mut().zip(&parts) {
            *peak_kib = peak_kib.max(part.total(usage::rss_kib));
        }
    }

    let seconds = start.elapsed().as_secs_f64();
    let reports = (site.fleet.replies_sent() - reports_before) as f64 / seconds;
    println!("| Reports a second | {reports:.0} |");
    for (index, part) in parts.iter().enumerate() {
        let cores = (part.total(usage::cpu_us) - cpu_us_before[index]) / 1e6 / seconds;
        let mib = peaks_kib[index] / 1024.0;
        let node_kib = peaks_kib[index] / site.node_count as f64;
        let name = &part.name;
        println!("| {name} | {cores:.2} cores, {mib:.0} MiB, {node_kib:.1} KiB a node |");
    }
    let written_mb = (client_bytes(site, "in_bytes") - written_before) / 1e6 / seconds;
    let read_mb = (client_bytes(site, "out_bytes") - read_before) / 1e6 / seconds;
    println!("| Written to NATS, MB/s | {written_mb:.1} |");
    println!("| Read from NATS, MB/s | {read_mb:.1} |");
}

/// Times a request. The pauses spread the rounds over the phases of the nodes' reports.
fn time_ms(service: &Served, line: &str, body: &str) -> Figure {
    Figure::of(ROUNDS, || {
        sleep(Duration::from_millis(300));
        milliseconds(|| {
            let response = ask_as_admin(service, line, body);
            assert!(matches!(response.status, 200 | 201), "{}", response.body);
        })
    })
}

/// Times picks while another client asks for a summary of all nodes without a pause.
fn time_picks_beside_surveys_ms(service: &Served) -> Figure {
    std::thread::scope(|scope| {
        let picks = scope.spawn(|| time_ms(service, "POST /v1/map", PICK_16_NODES));
        while !picks.is_finished() {
            assert_eq!(service.ask("GET /v1/summary", "").status, 200);
        }
        picks.join().unwrap()
    })
}

pub fn measure(site: &mut Site) {
    measure_the_steady_state(site);

    let reader = &site.reader;
    let pick_ms = time_ms(reader, "POST /v1/map", PICK_16_NODES);
    println!("| Pick 16 nodes, ms | {pick_ms} |");
    let pick_ms = time_picks_beside_surveys_ms(reader);
    println!("| Pick 16 nodes, while another client reads all, ms | {pick_ms} |");
    let pick_ms = time_ms(reader, "POST /v1/map", PICK_16_CARDS);
    println!("| Pick 16 cards, ms | {pick_ms} |");
    let claim_ms = time_ms(reader, "POST /v1/claims", PICK_16_NODES);
    println!("| Claim 16 nodes, ms | {claim_ms} |");

    let start = Instant::now();
    wait_until_up(&start_reader(&site.nats), site.node_count);
    let seconds = start.elapsed().as_secs_f64();
    println!("| From the start of another reader to its whole view, s | {seconds:.0} |");
}
