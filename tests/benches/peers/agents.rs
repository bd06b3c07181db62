//! Starts each of the agents that are compared, and takes samples from them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{Daemon, Peer, Running, finish, free_port, wait_for};

use crate::ganglia::{Gmond, Role};

// The agents' names, as the tables print them.
pub const RAW_SECTIONS: &str = "rollcalld, the raw sections";
pub const WATCHED: &str = "rollcalld, `status availability`, watched";
pub const POLLED: &str = "rollcalld, `status availability`, asked for";
pub const METRICS: &str = "rollcalld, `/metrics`";
pub const GMOND: &str = "gmond";
pub const COLLECTD: &str = "collectd";
pub const NODE_EXPORTER: &str = "node_exporter";
pub const FLOOR: &str = "the floor";

/// The commands with which a collector follows a daemon.
pub const WATCH_COMMANDS: &str = "off all\non status availability\nwatch 1\n";
const RAW_COMMAND: &str = "send stat meminfo loadavg net diskstats pressure mounts\n";
const POLL_COMMAND: &str = "send status availability\n";
const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nUser-Agent: peers\r\n\r\n";

/// The environment variable that makes this program act as the floor.
const FLOOR_VARIABLE: &str = "BE_THE_FLOOR";
const FLOOR_FILES: [&str; 8] = [
    "/proc/stat",
    "/proc/meminfo",
    "/proc/loadavg",
    "/proc/net/dev",
    "/proc/diskstats",
    "/proc/pressure/cpu",
    "/proc/pressure/memory",
    "/proc/pressure/io",
];
/// The collectors of node_exporter that match the daemon's raw sections.
const NODE_EXPORTER_COLLECTORS: [&str; 9] = [
    "cpu",
    "meminfo",
    "loadavg",
    "netdev",
    "diskstats",
    "filesystem",
    "pressure",
    "stat",
    "uname",
];
const SECOND: Duration = Duration::from_secs(1);

/// A running agent. Dropping it kills it.
pub struct Agent {
    pub name: &'static str,
    pub pid: u32,
    sampler: Box<dyn Sampler>,
}

impl Agent {
    fn new(name: &'static str, sampler: impl Sampler + 'static) -> Self {
        Self {
            name,
            pid: sampler.process().id(),
            sampler: Box::new(sampler),
        }
    }
}

/// An agent's process, and the way to get its figures.
trait Sampler {
    fn process(&self) -> &Running;

    /// Takes one sample, and returns its size in bytes.
    fn sample(&mut self) -> usize;
}

pub fn start_daemon(directory: &Path) -> Daemon {
    let program = std::env::var_os("ROLLCALLD").expect("tests/benches/peers/run sets ROLLCALLD");
    // Daemons that ran from one file would share its pages, and each would show a part of its PSS.
    let own_copy = directory.join(format!("rollcalld-{}", fastrand::u64(..)));
    fs::copy(program, &own_copy).unwrap();
    let mut command = Command::new(own_copy);
    command.args(["--no-benchmarks", "--state-dir"]);
    Daemon::start(command.arg(directory))
}

/// A daemon that is asked over a connection which stays open.
struct DaemonConnection {
    daemon: Daemon,
    peer: Peer,
    each_sample: &'static str,
}

impl DaemonConnection {
    /// The daemon is sent `at_first` once, and `each_sample` for every sample.
    fn start(directory: &Path, at_first: &str, each_sample: &'static str) -> Self {
        let daemon = start_daemon(directory);
        let mut peer = daemon.connect();
        peer.send(format!("off whitespace\n{at_first}"));
        Self {
            daemon,
            peer,
            each_sample,
        }
    }
}

impl Sampler for DaemonConnection {
    fn process(&self) -> &Running {
        &self.daemon.process
    }

    fn sample(&mut self) -> usize {
        let length = self.peer.send(self.each_sample).reply().len();
        let header = format!("Content-Length: {length}\n\n");
        header.len() + length
    }
}

/// A daemon that is scraped over a connection which stays open.
struct ScrapedDaemon {
    daemon: Daemon,
    peer: Peer,
}

impl ScrapedDaemon {
    fn start(directory: &Path) -> Self {
        let daemon = start_daemon(directory);
        let peer = daemon.connect();
        Self { daemon, peer }
    }
}

impl Sampler for ScrapedDaemon {
    fn process(&self) -> &Running {
        &self.daemon.process
    }

    fn sample(&mut self) -> usize {
        let (head, body) = self.peer.send(SCRAPE).http_response();
        head.len() + body.len()
    }
}

impl Sampler for Gmond {
    fn process(&self) -> &Running {
        &self.process
    }

    fn sample(&mut self) -> usize {
        self.report().len()
    }
}

/// Prometheus's node_exporter, scraped over a connection which stays open.
pub struct NodeExporter {
    process: Running,
    stream: TcpStream,
    /// The text of its first scrape.
    pub metrics: String,
}

impl NodeExporter {
    pub fn start() -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new("prometheus-node-exporter");
        command.arg(format!("--web.listen-address={address}"));
        command.arg("--collector.disable-defaults");
        for collector in NODE_EXPORTER_COLLECTORS {
            command.arg(format!("--collector.{collector}"));
        }
        let process = Running::start(&mut command);
        let stream = wait_for("node_exporter", || TcpStream::connect(&address).ok());
        let url = format!("{address}/metrics");
        let metrics = finish(Command::new("curl").args(["-sf", &url])).success();
        Self {
            process,
            stream,
            metrics,
        }
    }
}

impl Sampler for NodeExporter {
    fn process(&self) -> &Running {
        &self.process
    }

    fn sample(&mut self) -> usize {
        const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

        self.stream.write_all(SCRAPE.as_bytes()).unwrap();
        let mut response = Vec::new();
        let mut buffer = [0; 1 << 16];
        while !response.ends_with(LAST_CHUNK) {
            let length = self.stream.read(&mut buffer).unwrap();
            response.extend_from_slice(&buffer[..length]);
        }
        response.len()
    }
}

/// collectd, which is never asked: it sends its values to `receiver` by itself.
struct Collectd {
    process: Running,
    receiver: UdpSocket,
}

impl Collectd {
    fn start(directory: &Path) -> Self {
        let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = receiver.local_addr().unwrap().port();
        let base = directory.display();
        let config = format!(
            "Hostname \"node\"\n\
             FQDNLookup false\n\
             BaseDir \"{base}\"\n\
             PIDFile \"{base}/pid\"\n\
             Interval 1\n\
             LoadPlugin cpu\n\
             LoadPlugin memory\n\
             LoadPlugin load\n\
             LoadPlugin interface\n\
             LoadPlugin disk\n\
             LoadPlugin df\n\
             LoadPlugin network\n\
             <Plugin network>\n\
             Server \"127.0.0.1\" \"{port}\"\n\
             </Plugin>\n"
        );
        let path = directory.join("collectd.conf");
        fs::write(&path, config).unwrap();

        let mut command = Command::new("/usr/sbin/collectd");
        command.args(["-f", "-C"]).arg(path);
        let process = Running::start(&mut command);
        // Its first packet shows that it is ready.
        receiver.recv(&mut [0; 2048]).unwrap();
        receiver.set_nonblocking(true).unwrap();
        Self { process, receiver }
    }
}

impl Sampler for Collectd {
    fn process(&self) -> &Running {
        &self.process
    }

    fn sample(&mut self) -> usize {
        let mut bytes = 0;
        while let Ok(length) = self.receiver.recv(&mut [0; 2048]) {
            bytes += length;
        }
        bytes
    }
}

/// The least that any agent must do: a process that takes a request from a socket, and sends back
/// the kernel's files as they are.
struct Floor {
    process: Running,
    stream: TcpStream,
}

impl Floor {
    /// Ends a reply. No file of the kernel holds it.
    const END: u8 = 0;

    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut command = Command::new(std::env::current_exe().unwrap());
        let process = Running::start(command.env(FLOOR_VARIABLE, address));
        let (stream, _) = listener.accept().unwrap();
        Self { process, stream }
    }
}

impl Sampler for Floor {
    fn process(&self) -> &Running {
        &self.process
    }

    fn sample(&mut self) -> usize {
        self.stream.write_all(RAW_COMMAND.as_bytes()).unwrap();
        let mut reply = Vec::new();
        let mut reader = BufReader::new(&self.stream);
        reader.read_until(Self::END, &mut reply).unwrap()
    }
}

/// In the process that was started as the floor, answers requests and never returns.
pub fn run_floor_if_asked() {
    let Ok(address) = std::env::var(FLOOR_VARIABLE) else {
        return;
    };
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    // Not every kernel has the files of pressure.
    let files: Vec<File> = FLOOR_FILES.iter().flat_map(File::open).collect();
    let mut buffer = vec![0; 1 << 20];
    while let Ok(1..) = stream.read(&mut buffer) {
        let mut length = 0;
        for file in &files {
            length += file.read_at(&mut buffer[length..], 0).unwrap();
        }
        buffer[length] = Floor::END;
        stream.write_all(&buffer[..=length]).unwrap();
    }
    std::process::exit(0);
}

/// Starts every agent, and returns them in the order in which they are sampled.
pub fn start_all(directory: &Path) -> Vec<Agent> {
    let gmond = Gmond::start(directory, Role::Agent);
    let floor = Floor::start();
    let scraped = ScrapedDaemon::start(directory);
    let raw = DaemonConnection::start(directory, "", RAW_COMMAND);
    let watched = DaemonConnection::start(directory, WATCH_COMMANDS, "");
    let collectd = Collectd::start(directory);
    let node_exporter = NodeExporter::start();
    let polled = DaemonConnection::start(directory, "", POLL_COMMAND);
    vec![
        Agent::new(RAW_SECTIONS, raw),
        Agent::new(WATCHED, watched),
        Agent::new(GMOND, gmond),
        Agent::new(COLLECTD, collectd),
        Agent::new(NODE_EXPORTER, node_exporter),
        Agent::new(FLOOR, floor),
        Agent::new(POLLED, polled),
        Agent::new(METRICS, scraped),
    ]
}

/// Samples each agent once a second, and no two at the same moment. Returns the mean size of each
/// agent's samples, in bytes.
pub fn sample_each_second(agents: &mut [Agent], seconds: usize) -> Vec<f64> {
    let start = Instant::now();
    let time_slot = SECOND / agents.len() as u32;
    let mut next_due = Duration::ZERO;
    let mut mean_bytes = vec![0.0; agents.len()];
    for _ in 0..seconds {
        for (agent, mean) in agents.iter_mut().zip(&mut mean_bytes) {
            *mean += agent.sampler.sample() as f64 / seconds as f64;
            next_due += time_slot;
            sleep(next_due.saturating_sub(start.elapsed()));
        }
    }
    mean_bytes
}
