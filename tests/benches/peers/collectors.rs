//! Measures what a collector costs for nodes that each report once a second.
//!
//! The collectors run one after another, since each may need a whole core.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rollcall_testbed::{
    Figure, LargeFleet, Running, Served, free_port, milliseconds, usage, wait_until,
};

use crate::ROLLCALL;
use crate::agents::NodeExporter;
use crate::ganglia::{Gmond, MetricPackets, Role};
use crate::table::{print_row, print_titles};

const NODES: usize = 1000;
const GANGLIA_METRICS: usize = 32;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(5);

/// What one collector costs. A figure stays empty if the collector has no such query.
#[derive(Default)]
struct Cost {
    update_cpu_us: Figure,
    /// The memory for each node, beyond what the collector holds without nodes.
    node_kib: Figure,
    /// The time to fetch the state of every node.
    whole_cluster_ms: Figure,
    /// The time to choose 16 free nodes.
    pick_ms: Figure,
}

/// Measures CPU and memory in the steady state. `updates` counts all that the nodes have sent.
fn steady_cost(pid: u32, nodes: usize, empty_kib: f64, mut updates: impl FnMut() -> usize) -> Cost {
    // The collector gets one round to settle.
    sleep(ROUND);
    let mut cost = Cost::default();
    for _ in 0..ROUNDS {
        let updates_before = updates();
        let cpu_us_before = usage::cpu_us(pid);
        sleep(ROUND);
        let cpu_us = usage::cpu_us(pid) - cpu_us_before;
        let update_count = updates() - updates_before;
        cost.update_cpu_us.push(cpu_us / update_count as f64);

        let grown_kib = usage::rss_kib(pid) - empty_kib;
        cost.node_kib.push(grown_kib / nodes as f64);
    }
    cost
}

/// A question to a collector, and what shows that the answer is complete.
struct Query<'a> {
    request: &'a str,
    /// The answer holds this text at least `expected_count` times.
    expected_text: &'a str,
    expected_count: usize,
}

impl Query<'_> {
    /// Times the answer in each round, on a new connection.
    fn time_ms(&self, port: u16, rounds: usize) -> Figure {
        Figure::of(rounds, || {
            let mut answer = Vec::with_capacity(16 << 20);
            // The pause spreads the rounds over the phases of the nodes' updates.
            sleep(Duration::from_millis(130));
            let time_ms = milliseconds(|| {
                let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
                stream.write_all(self.request.as_bytes()).unwrap();
                stream.read_to_end(&mut answer).unwrap();
            });
            let answer = String::from_utf8_lossy(&answer);
            let count = answer.matches(self.expected_text).count();
            assert!(count >= self.expected_count, "{answer:.600}");
            time_ms
        })
    }
}

fn http_post(path: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "POST {path} HTTP/1.0\r\n\
         Content-Type: application/x-www-form-urlencoded\r\n\
         Content-Length: {length}\r\n\
         \r\n\
         {body}"
    )
}

/// The loopback address of a node that reports to gmond or Prometheus.
fn node_address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 1, (node / 250) as u8, (node % 250 + 1) as u8)
}

fn start_service(directory: &Path, hosts: &str) -> Served {
    let mut command = Command::new(ROLLCALL);
    command.args(["serve", "-w", hosts, "--state-dir"]);
    Served::start(command.arg(directory))
}

fn measure_rollcall(directory: &Path, nodes: usize) -> Cost {
    // Nothing listens on this port, so the service shows the memory that it needs without nodes.
    let empty_service = start_service(directory, "127.0.0.1:1024");
    let mut fleet = LargeFleet::start(nodes);
    let service = start_service(directory, &fleet.hosts);
    wait_until("the nodes", || service.nodes_up() == nodes);

    let empty_kib = usage::rss_kib(empty_service.process.id());
    let pid = service.process.id();
    let mut cost = steady_cost(pid, nodes, empty_kib, || fleet.replies_sent());

    let port = service.address.port();
    let whole_cluster = Query {
        request: "GET /v1/nodes?format=xml HTTP/1.0\r\n\r\n",
        expected_text: "state=\"up\" hostname",
        expected_count: nodes,
    };
    cost.whole_cluster_ms = whole_cluster.time_ms(port, 9);

    let body = r#"{"np": 16, "per_node": 1, "format": "openmpi"}"#;
    let pick = Query {
        request: &http_post("/v1/map", body),
        expected_text: "slots=1",
        expected_count: 16,
    };
    cost.pick_ms = pick.time_ms(port, 21);
    cost
}

/// Simulated nodes that report to gmond, each once a second.
struct GangliaNodes {
    socket: UdpSocket,
    packets_by_node: Vec<Vec<MetricPackets>>,
    updates: AtomicUsize,
    must_stop: AtomicBool,
}

impl GangliaNodes {
    /// The nodes describe their metrics for this long, since gmond may drop some of those packets.
    const METADATA_SECONDS: usize = 3;

    fn new(gmond: &Gmond) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(("127.0.0.1", gmond.port)).unwrap();
        Self {
            socket,
            packets_by_node: (0..NODES).map(Self::packets_of).collect(),
            updates: AtomicUsize::new(0),
            must_stop: AtomicBool::new(false),
        }
    }

    fn packets_of(node: usize) -> Vec<MetricPackets> {
        let address = node_address(node);
        let hostname = format!("n{node}");
        (0..GANGLIA_METRICS)
            .map(|metric| MetricPackets::new(address, &hostname, &format!("metric_{metric}")))
            .collect()
    }

    fn report_until_stopped(&self) {
        let start = Instant::now();
        for (turn, metrics) in self.packets_by_node.iter().cycle().enumerate() {
            if self.must_stop.load(Ordering::Relaxed) {
                break;
            }
            for metric in metrics {
                let packet = if turn < Self::METADATA_SECONDS * NODES {
                    &metric.metadata
                } else {
                    &metric.value
                };
                // A real node does not notice a lost packet either.
                let _ = self.socket.send(packet);
            }
            self.updates.store(turn, Ordering::Relaxed);
            let next_due = Duration::from_secs(turn as u64 + 1) / NODES as u32;
            sleep(next_due.saturating_sub(start.elapsed()));
        }
    }
}

fn measure_gmond(directory: &Path) -> Cost {
    let gmond = Gmond::start(directory, Role::Aggregator);
    let nodes = GangliaNodes::new(&gmond);
    let pid = gmond.process.id();
    let empty_kib = usage::rss_kib(pid);
    let whole_cluster = Query {
        request: "",
        expected_text: "<METRIC NAME",
        expected_count: NODES * GANGLIA_METRICS * 99 / 100,
    };

    thread::scope(|scope| {
        scope.spawn(|| nodes.report_until_stopped());
        // The measurement has a thread of its own, so that the nodes stop even if it panics.
        let measurement = scope.spawn(|| {
            let updates = || nodes.updates.load(Ordering::Relaxed);
            let mut cost = steady_cost(pid, NODES, empty_kib, updates);
            cost.whole_cluster_ms = whole_cluster.time_ms(gmond.port, 5);
            cost
        });
        let cost = measurement.join();
        nodes.must_stop.store(true, Ordering::Relaxed);
        cost.unwrap()
    })
}

/// Stands for a node_exporter on every loopback address, and always gives the same metrics.
struct SimulatedExporters {
    port: u16,
    response: String,
    scrapes: AtomicUsize,
}

impl SimulatedExporters {
    fn start(metrics: &str) -> Arc<Self> {
        let listener = TcpListener::bind("0.0.0.0:0").unwrap();
        let length = metrics.len();
        let response = format!(
            "HTTP/1.1 200 OK\r\n\
             Content-Type: text/plain\r\n\
             Content-Length: {length}\r\n\
             \r\n\
             {metrics}"
        );
        let exporters = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            response,
            scrapes: AtomicUsize::new(0),
        });
        let acceptor = Arc::clone(&exporters);
        thread::spawn(move || acceptor.accept(listener));
        exporters
    }

    fn accept(self: Arc<Self>, listener: TcpListener) {
        for stream in listener.incoming().flatten() {
            let exporters = Arc::clone(&self);
            thread::spawn(move || exporters.answer(&stream));
        }
    }

    fn answer(&self, mut stream: &TcpStream) {
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            // An empty line ends a request.
            if line.is_empty() && stream.write_all(self.response.as_bytes()).is_ok() {
                self.scrapes.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn scrapes(&self) -> usize {
        self.scrapes.load(Ordering::Relaxed)
    }
}

fn start_prometheus(directory: &Path, port: u16, exporters: &SimulatedExporters) -> Running {
    let targets: Vec<String> = (0..NODES)
        .map(|node| format!("{}:{}", node_address(node), exporters.port))
        .collect();
    let config = format!(
        "global: {{scrape_interval: 1s}}\n\
         scrape_configs: [{{job_name: nodes, static_configs: [{{targets: {targets:?}}}]}}]"
    );
    std::fs::write(directory.join("prometheus.yml"), config).unwrap();

    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let mut process = Running::start(command.current_dir(directory));
    process.wait_for_log("ready to receive");
    process
}

fn measure_prometheus(directory: &Path) -> Cost {
    let metrics = NodeExporter::start().metrics;
    let exporters = SimulatedExporters::start(&metrics);
    let port = free_port();
    let prometheus = start_prometheus(directory, port, &exporters);
    let empty_kib = usage::rss_kib(prometheus.id());
    wait_until("its scrapes", || exporters.scrapes() > 3 * NODES);
    let mut cost = steady_cost(prometheus.id(), NODES, empty_kib, || exporters.scrapes());

    let body = "query=topk(16,sum by(instance)(rate(node_cpu_seconds_total{mode='idle'}[5s])))";
    let pick = Query {
        request: &http_post("/api/v1/query", body),
        expected_text: "\"instance\"",
        expected_count: 16,
    };
    cost.pick_ms = pick.time_ms(port, 21);
    cost
}

pub fn compare() {
    rollcall_testbed::raise_descriptor_limit();
    let directory = tempfile::tempdir().unwrap();
    let ours = measure_rollcall(directory.path(), NODES);
    let gmond = measure_gmond(directory.path());
    let prometheus = measure_prometheus(directory.path());
    let large = measure_rollcall(directory.path(), 10 * NODES);

    println!();
    print_titles();
    let work = "CPU for a node's update, µs";
    print_row(work, &ours.update_cpu_us, "gmond", &gmond.update_cpu_us);
    print_row(
        "",
        &ours.update_cpu_us,
        "Prometheus",
        &prometheus.update_cpu_us,
    );

    let work = "Memory a node, KiB";
    print_row(work, &ours.node_kib, "gmond", &gmond.node_kib);
    print_row("", &ours.node_kib, "Prometheus", &prometheus.node_kib);

    let work = "The whole cluster as XML, ms";
    print_row(
        work,
        &ours.whole_cluster_ms,
        "gmond",
        &gmond.whole_cluster_ms,
    );

    let work = "Pick 16 nodes, ms";
    print_row(work, &ours.pick_ms, "Prometheus", &prometheus.pick_ms);

    let work = "With 10,000 nodes: CPU for an update, µs";
    print_row(
        work,
        &large.update_cpu_us,
        "1,000 nodes",
        &ours.update_cpu_us,
    );

    let work = "Memory a node, KiB";
    print_row(work, &large.node_kib, "1,000 nodes", &ours.node_kib);
}
