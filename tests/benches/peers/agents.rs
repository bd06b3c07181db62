//! What an agent costs its node when it is asked once a second.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{Daemon, Figure, Running, free_port, wait_for};

use crate::ROLLCALLD;
use crate::figure::{TITLES, cpu_us, number, row, rss_kib};
use crate::ganglia::Gmond;

/// The variable that makes this program the floor.
pub const FLOOR: &str = "BE_THE_FLOOR";
const SECOND: Duration = Duration::from_secs(1);
const ROUNDS: usize = 3;
/// Two of the daemon's cycles for what it reads seldom.
const SAMPLES: usize = 20;
const RAW: &str = "stat meminfo loadavg net diskstats pressure mounts";
const STEADY: &str = "status availability";

pub struct Agent {
    pub name: &'static str,
    pub id: u32,
    /// Takes one sample, and gives its bytes. It owns the process.
    ask: Box<dyn FnMut() -> usize + Send>,
}

pub fn be_the_floor() -> ! {
    let names = [
        "stat",
        "meminfo",
        "loadavg",
        "net/dev",
        "diskstats",
        "pressure/cpu",
        "pressure/memory",
        "pressure/io",
    ];
    let (files, mut buffer): (Vec<_>, _) = (
        names
            .iter()
            .flat_map(|name| File::open(format!("/proc/{name}")))
            .collect(),
        vec![0; 1 << 20],
    );
    loop {
        sleep(SECOND);
        files
            .iter()
            .for_each(|file| assert!(file.read_at(&mut buffer, 0).unwrap() > 0));
    }
}

fn daemon(directory: &Path) -> Daemon {
    Daemon::start(
        Command::new(ROLLCALLD)
            .arg("--no-benchmarks")
            .arg("--state-dir")
            .arg(directory),
    )
}

/// Over a connection that stays open. It is told `first` once, and `each` for every sample.
fn rollcalld(name: &'static str, directory: &Path, first: &str, each: String) -> Agent {
    let daemon = daemon(directory);
    let (id, mut peer) = (daemon.process.id(), daemon.connect());
    peer.send(format!("off whitespace\n{first}"));
    let ask = move || {
        let (_daemon, length) = (&daemon, peer.send(&each).reply().len());
        length + format!("Content-Length: {length}\n\n").len()
    };
    Agent {
        name,
        id,
        ask: Box::new(ask),
    }
}

/// With the text of a scrape.
pub fn node_exporter() -> (Agent, String) {
    let (port, nine) = (
        free_port(),
        [
            "cpu",
            "meminfo",
            "loadavg",
            "netdev",
            "diskstats",
            "filesystem",
            "pressure",
            "stat",
            "uname",
        ],
    );
    let mut command = Command::new("prometheus-node-exporter");
    command.args([
        format!("--web.listen-address=127.0.0.1:{port}"),
        "--collector.disable-defaults".into(),
    ]);
    let process = Running::start(command.args(nine.map(|name| format!("--collector.{name}"))));
    let mut stream = wait_for("node_exporter", || {
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
    let text = rollcall_testbed::finish(
        Command::new("curl").args(["-sf", &format!("127.0.0.1:{port}/metrics")]),
    )
    .success();
    let id = process.id();
    let ask = move || {
        let (_process, mut answer, mut chunk) = (&process, Vec::new(), [0; 1 << 16]);
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .unwrap();
        while !answer.ends_with(b"\r\n0\r\n\r\n") {
            let count = stream.read(&mut chunk).unwrap();
            answer.extend_from_slice(&chunk[..count]);
        }
        answer.len()
    };
    (
        Agent {
            name: "node_exporter",
            id,
            ask: Box::new(ask),
        },
        text,
    )
}

/// It is not asked: it sends by itself.
fn collectd(directory: &Path) -> Agent {
    let sink = UdpSocket::bind("127.0.0.1:0").unwrap();
    let plugins = [
        "cpu",
        "memory",
        "load",
        "interface",
        "disk",
        "df",
        "network",
    ]
    .map(|name| format!("LoadPlugin {name}\n"))
    .concat();
    let (here, port) = (directory.display(), sink.local_addr().unwrap().port());
    let config = format!(
        "Hostname \"node\"\nFQDNLookup false\nBaseDir \"{here}\"\nPIDFile \"{here}/pid\"\nInterval 1\n{plugins}\
         <Plugin network>\nServer \"127.0.0.1\" \"{port}\"\n</Plugin>\n"
    );
    fs::write(directory.join("collectd.conf"), config).unwrap();
    let process = Running::start(
        Command::new("/usr/sbin/collectd")
            .arg("-f")
            .arg("-C")
            .arg(directory.join("collectd.conf")),
    );
    sink.recv(&mut [0; 2048]).unwrap();
    sink.set_nonblocking(true).unwrap();
    let id = process.id();
    let ask = move || {
        let _process = &process;
        std::iter::from_fn(|| sink.recv(&mut [0; 2048]).ok()).sum()
    };
    Agent {
        name: "collectd",
        id,
        ask: Box::new(ask),
    }
}

pub fn start(directory: &Path) -> [Agent; 8] {
    let (gmond, floor) = (
        Gmond::start(directory, false),
        Running::start(Command::new(std::env::current_exe().unwrap()).env(FLOOR, "1")),
    );
    let scraped = daemon(directory);
    [
        rollcalld(
            "rollcalld, the raw sections",
            directory,
            "",
            format!("send {RAW}\n"),
        ),
        rollcalld(
            "rollcalld, `status availability`, watched",
            directory,
            &format!("off all\non {STEADY}\nwatch 1\n"),
            String::new(),
        ),
        Agent {
            name: "gmond",
            id: gmond.process.id(),
            ask: Box::new(move || gmond.report().len()),
        },
        collectd(directory),
        node_exporter().0,
        Agent {
            name: "the floor",
            id: floor.id(),
            ask: Box::new(move || usize::from(floor.id() == 0)),
        },
        rollcalld(
            "rollcalld, `status availability`, asked for",
            directory,
            "",
            format!("send {STEADY}\n"),
        ),
        Agent {
            name: "rollcalld, `/metrics`",
            id: scraped.process.id(),
            ask: Box::new(move || scraped.get("/metrics").1.len()),
        },
    ]
}

/// Asks each once a second, and none at the same moment as another. Gives the mean bytes of each.
pub fn ask_for(agents: &mut [Agent], seconds: usize) -> Vec<f64> {
    let (start, step, mut bytes) = (
        Instant::now(),
        SECOND / agents.len() as u32,
        vec![0.0; agents.len()],
    );
    for turn in 0..seconds * agents.len() {
        let place = turn % agents.len();
        bytes[place] += (agents[place].ask)() as f64 / seconds as f64;
        sleep((step * (turn as u32 + 1)).saturating_sub(start.elapsed()));
    }
    bytes
}

/// The daemon's wake-ups in 10 s without a client; and its reads with a hundred that watch at all phases, against those with one.
fn idle_and_crowded(directory: &Path) {
    let daemon = daemon(directory);
    let id = daemon.process.id();
    let reads = || number(&format!("/proc/{id}/io"), "syscr:");
    let switches = || -> f64 {
        let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
        threads
            .map(|it| {
                number(
                    &format!("{}/status", it.path().display()),
                    "voluntary_ctxt_switches:",
                )
            })
            .sum()
    };
    let growth = |count: &dyn Fn() -> f64| {
        sleep(2 * SECOND);
        let before = count();
        sleep(10 * SECOND);
        count() - before
    };
    daemon.ask("send\n");
    let wakes = growth(&switches);
    println!(
        "| Wake-ups in 10 s without a client | {wakes} | | | | 0 | {} |",
        if wakes == 0.0 { "met" } else { "**missed**" }
    );
    let watch = |_| {
        let mut peer = daemon.connect();
        peer.send(format!("off all\non {STEADY}\nwatch 1\n"));
        sleep(SECOND / 100);
        peer
    };
    let _first = watch(0);
    let alone = Figure(vec![growth(&reads) / 10.0]);
    let _others: Vec<_> = (1..100).map(watch).collect();
    row(
        "Reads a second with 100 clients that watch",
        &Figure(vec![growth(&reads) / 10.0]),
        ("one client", &alone),
        Some(10.0),
    );
}

pub fn compare() {
    let directory = tempfile::tempdir().unwrap();
    let (mut agents, [mut cpu, mut rss]) = (start(directory.path()), <[[Figure; 8]; 2]>::default());
    let mut bytes = ask_for(&mut agents, 3);
    for _ in 0..ROUNDS {
        let before = agents.each_ref().map(|agent| cpu_us(agent.id));
        bytes = ask_for(&mut agents, SAMPLES);
        for (place, agent) in agents.iter().enumerate() {
            cpu[place]
                .0
                .push((cpu_us(agent.id) - before[place]) / SAMPLES as f64);
            rss[place].0.push(rss_kib(agent.id));
        }
    }
    let (bytes, names) = (
        bytes
            .into_iter()
            .map(|bytes| Figure(vec![bytes]))
            .collect::<Vec<_>>(),
        agents.map(|agent| agent.name),
    );
    println!("{TITLES}");
    for (work, figures, ours, theirs, target) in [
        (
            "CPU for the raw sections, µs",
            &cpu[..],
            0,
            2,
            Some(1.0 / 4.0),
        ),
        ("", &cpu, 0, 3, None),
        ("", &cpu, 0, 4, Some(1.0 / 10.0)),
        ("", &cpu, 0, 5, Some(2.0)),
        (
            "CPU for `status availability`, watched as the collector does, µs",
            &cpu,
            1,
            2,
            Some(1.0 / 6.0),
        ),
        ("The same, asked for each time", &cpu, 6, 2, None),
        ("CPU for `/metrics`, µs", &cpu, 7, 4, None),
        (
            "Bytes for `status availability`",
            &bytes,
            1,
            2,
            Some(1.0 / 10.0),
        ),
        ("RSS with `status availability`, KiB", &rss, 1, 2, Some(1.0)),
        ("", &rss, 1, 3, Some(1.0)),
        ("RSS with the raw sections", &rss, 0, 2, Some(1.0)),
        ("RSS with `/metrics`", &rss, 7, 2, None),
        ("", &rss, 7, 4, None),
    ] {
        row(
            work,
            &figures[ours],
            (names[theirs], &figures[theirs]),
            target,
        );
    }
    idle_and_crowded(directory.path());
}
