//! What a collector costs for nodes that each report once a second. They run in turn, since each may need a core.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{Figure, LargeFleet, Running, Served, free_port, milliseconds, wait_until};

use crate::figure::{TITLES, cpu_us, row, rss_kib};
use crate::ganglia::{Gmond, packets};
use crate::{ROLLCALL, agents};

const NODES: usize = 1000;
const GANGLIA_METRICS: usize = 32;
const ROUND: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Cost {
    cpu: Figure,
    /// Beyond what it holds with no node.
    kib: Figure,
    whole: Figure,
    pick: Figure,
}

/// `updates` counts those that the nodes have sent.
fn steady(id: u32, nodes: usize, empty_kib: f64, mut updates: impl FnMut() -> usize) -> Cost {
    sleep(ROUND);
    let mut cost = Cost::default();
    for _ in 0..3 {
        let before = (updates(), cpu_us(id));
        sleep(ROUND);
        cost.cpu
            .0
            .push((cpu_us(id) - before.1) / (updates() - before.0) as f64);
        cost.kib.0.push((rss_kib(id) - empty_kib) / nodes as f64);
    }
    cost
}

/// The time for an answer on a new connection, in which `part` must stand at least `count` times.
fn timed(rounds: usize, port: u16, request: &str, (part, count): (&str, usize)) -> Figure {
    Figure::of(rounds, || {
        let mut answer = Vec::with_capacity(16 << 20);
        sleep(Duration::from_millis(130));
        let time = milliseconds(|| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream
                .write_all(request.as_bytes())
                .and_then(|()| stream.read_to_end(&mut answer))
                .unwrap();
        });
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.matches(part).count() >= count, "{answer:.600}");
        time
    })
}

fn post(path: &str, body: &str) -> String {
    format!(
        "POST {path} HTTP/1.0\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn rollcall(directory: &Path, nodes: usize) -> Cost {
    let serve = |hosts: &str| {
        Served::start(
            Command::new(ROLLCALL)
                .args(["serve", "-w", hosts, "--state-dir"])
                .arg(directory),
        )
    };
    let (empty, mut fleet) = (serve("127.0.0.1:1024"), LargeFleet::start(nodes));
    let service = serve(&fleet.hosts);
    wait_until("the nodes", || {
        service.metric("cluster_nodes{state=\"up\"}") as usize == nodes
    });
    let (cost, port) = (
        steady(
            service.process.id(),
            nodes,
            rss_kib(empty.process.id()),
            || fleet.replies_sent(),
        ),
        service.address.port(),
    );
    let pick = post(
        "/v1/map",
        r#"{"np": 16, "per_node": 1, "format": "openmpi"}"#,
    );
    let whole = timed(
        9,
        port,
        "GET /v1/nodes?format=xml HTTP/1.0\r\n\r\n",
        ("state=\"up\" hostname", nodes),
    );
    Cost {
        whole,
        pick: timed(21, port, &pick, ("slots=1", 16)),
        ..cost
    }
}

fn gmond(directory: &Path) -> Cost {
    let (gmond, socket, is_done) = (
        Gmond::start(directory, true),
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        AtomicBool::new(false),
    );
    socket.connect(("127.0.0.1", gmond.port)).unwrap();
    let nodes: Vec<Vec<_>> = (0..NODES)
        .map(|node| {
            (0..GANGLIA_METRICS)
                .map(|metric| packets(node, metric))
                .collect()
        })
        .collect();
    let (empty_kib, start, sent) = (
        rss_kib(gmond.process.id()),
        Instant::now(),
        AtomicUsize::new(0),
    );
    std::thread::scope(|scope| {
        // For the first seconds they say what their metrics are, since gmond may drop some of that.
        scope.spawn(|| {
            for (turn, node) in nodes
                .iter()
                .cycle()
                .enumerate()
                .take_while(|_| !is_done.load(Ordering::Relaxed))
            {
                node.iter()
                    .for_each(|packets| _ = socket.send(&packets[usize::from(turn >= 3 * NODES)]));
                sent.store(turn, Ordering::Relaxed);
                sleep(
                    (Duration::from_secs(turn as u64 + 1) / NODES as u32)
                        .saturating_sub(start.elapsed()),
                );
            }
        });
        let measure = || {
            let cost = steady(gmond.process.id(), NODES, empty_kib, || {
                sent.load(Ordering::Relaxed)
            });
            Cost {
                whole: timed(
                    5,
                    gmond.port,
                    "",
                    ("<METRIC NAME", NODES * GANGLIA_METRICS * 99 / 100),
                ),
                ..cost
            }
        };
        let cost = scope.spawn(measure).join();
        is_done.store(true, Ordering::Relaxed);
        cost.unwrap()
    })
}

/// Answers each scrape with `text`, and counts them.
fn exporters(text: String) -> (u16, Arc<AtomicUsize>) {
    let (listener, scrapes) = (
        TcpListener::bind("0.0.0.0:0").unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let answer: Arc<str> = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{text}",
        text.len()
    )
    .into();
    let (port, counted) = (listener.local_addr().unwrap().port(), Arc::clone(&scrapes));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (answer, counted) = (Arc::clone(&answer), Arc::clone(&counted));
            std::thread::spawn(move || {
                for _ in BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .filter(String::is_empty)
                {
                    counted.fetch_add(
                        (&stream).write_all(answer.as_bytes()).is_ok().into(),
                        Ordering::Relaxed,
                    );
                }
            });
        }
    });
    (port, scrapes)
}

fn prometheus(directory: &Path) -> Cost {
    let ((exporter, scrapes), port) = (exporters(agents::node_exporter().1), free_port());
    let targets: Vec<_> = (0..NODES)
        .map(|node| format!("127.1.{}.{}:{exporter}", node / 250, node % 250 + 1))
        .collect();
    let config = format!(
        "global: {{scrape_interval: 1s}}\nscrape_configs: [{{job_name: nodes, static_configs: [{{targets: {targets:?}}}]}}]"
    );
    std::fs::write(directory.join("prometheus.yml"), config).unwrap();
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    let process = Running::start(
        Command::new("prometheus")
            .args(flags)
            .current_dir(directory),
    );
    wait_until("Prometheus", || {
        process.stderr().contains("ready to receive")
    });
    let empty_kib = rss_kib(process.id());
    wait_until("its scrapes", || {
        scrapes.load(Ordering::Relaxed) > 3 * NODES
    });
    let cost = steady(process.id(), NODES, empty_kib, || {
        scrapes.load(Ordering::Relaxed)
    });
    let freest = post(
        "/api/v1/query",
        "query=topk(16,sum by(instance)(rate(node_cpu_seconds_total{mode='idle'}[5s])))",
    );
    Cost {
        pick: timed(21, port, &freest, ("\"instance\"", 16)),
        ..cost
    }
}

pub fn compare() {
    rollcall_testbed::raise_descriptor_limit();
    let directory = tempfile::tempdir().unwrap();
    let (ours, gmond) = (rollcall(directory.path(), NODES), gmond(directory.path()));
    let (prometheus, large) = (
        prometheus(directory.path()),
        rollcall(directory.path(), 10 * NODES),
    );
    println!("\n{TITLES}");
    row(
        "CPU for a node's update, µs",
        &ours.cpu,
        ("gmond", &gmond.cpu),
        Some(1.0 / 6.0),
    );
    row("", &ours.cpu, ("Prometheus", &prometheus.cpu), None);
    row(
        "Memory a node, KiB",
        &ours.kib,
        ("gmond", &gmond.kib),
        Some(1.0 / 15.0),
    );
    row("", &ours.kib, ("Prometheus", &prometheus.kib), None);
    row(
        "The whole cluster as XML, ms",
        &ours.whole,
        ("gmond", &gmond.whole),
        Some(1.0 / 20.0),
    );
    row(
        "Pick 16 nodes, ms",
        &ours.pick,
        ("Prometheus", &prometheus.pick),
        Some(1.0 / 10.0),
    );
    row(
        "With 10,000 nodes: CPU for an update, µs",
        &large.cpu,
        ("1,000 nodes", &ours.cpu),
        Some(1.3),
    );
    row(
        "Memory a node, KiB",
        &large.kib,
        ("1,000 nodes", &ours.kib),
        Some(1.3),
    );
}
