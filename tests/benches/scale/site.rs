//! The nodes, their collectors, the NATS servers and the reader.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{LargeFleet, NatsCluster, Response, Served, request, wait_within};

/// A collector needs a descriptor for each node, and a process may have 20,000.
pub const NODES_PER_COLLECTOR: usize = 10_000;
/// This ends a hang, and says nothing about speed.
pub const PATIENCE: Duration = Duration::from_secs(300);
const TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// The fields are dropped in this order, so that no part outlives what it reads.
pub struct Site {
    pub reader: Served,
    pub collectors: Vec<Served>,
    pub nats: NatsCluster,
    pub fleet: LargeFleet,
    pub node_count: usize,
    pub interval: Duration,
}

impl Site {
    /// Starts everything, and prints how long the reader takes to have all nodes up.
    pub fn start(node_count: usize, interval: Duration) -> Self {
        let fleet = LargeFleet::start(node_count);
        let nats = NatsCluster::start(3);
        write_tokens(&nats);

        let start = Instant::now();
        let mut site = Self {
            reader: start_reader(&nats),
            collectors: Vec::new(),
            nats,
            fleet,
            node_count,
            interval,
        };
        for index in 0..node_count.div_ceil(NODES_PER_COLLECTOR) {
            site.collectors.push(site.start_collector(index));
        }
        wait_until_up(&site.reader, node_count);
        let seconds = start.elapsed().as_secs_f64();
        println!("| From the start of all to a whole view, s | {seconds:.0} |");
        site
    }

    /// The host list of one collector.
    pub fn hosts_of(&self, collector: usize) -> String {
        let parts: Vec<&str> = self.fleet.hosts.lines().collect();
        let mut lists = parts.chunks(NODES_PER_COLLECTOR / LargeFleet::NODES_PER_PART);
        lists.nth(collector).unwrap().join(",")
    }

    pub fn start_collector(&self, index: usize) -> Served {
        let mut command = serve(&self.nats);
        command.args(["-w", &self.hosts_of(index), "--publish", &self.nats.url()]);
        command.arg(format!("--name=c{index}"));
        command.arg(format!("--interval={}s", self.interval.as_secs()));
        Served::start(&mut command)
    }
}

fn write_tokens(nats: &NatsCluster) {
    let path = nats.directory.path().join("tokens");
    fs::write(&path, TOKEN).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
}

fn serve(nats: &NatsCluster) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    command.args(["serve", "--token-file", "tokens"]);
    command.current_dir(&nats.directory);
    command
}

pub fn start_reader(nats: &NatsCluster) -> Served {
    Served::start(serve(nats).args(["--from", &nats.url()]))
}

/// Waits until just so many of a service's nodes are up.
pub fn wait_until_up(service: &Served, count: usize) {
    wait_within(PATIENCE, &format!("{count} nodes to be up"), || {
        // Each question costs the service a pass over all nodes.
        sleep(Duration::from_secs(1));
        let metrics = service.ask("GET /metrics", "").body;
        metrics
            .contains(&format!("state=\"up\"}} {count}\n"))
            .then_some(())
    });
}

/// Makes a request as an admin.
pub fn ask_as_admin(service: &Served, line: &str, body: &str) -> Response {
    let authorization = format!("Authorization: Bearer {TOKEN}");
    request(service.address, line, &[&authorization], body)
}
