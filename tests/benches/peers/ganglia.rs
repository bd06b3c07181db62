//! gmond, and the packets of the nodes that report to it.

use std::io::Read;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use rollcall_testbed::{Running, free_port, wait_until};

pub struct Gmond {
    pub process: Running,
    /// For TCP and UDP alike.
    pub port: u16,
}

impl Gmond {
    /// With Debian's modules and metrics, each second, and unicast on loopback in place of its multicast.
    pub fn start(directory: &Path, is_aggregator: bool) -> Self {
        let (debian, port) = (
            std::fs::read_to_string("/etc/ganglia/gmond.conf").unwrap(),
            free_port(),
        );
        let each_second = |line: &str| match line.split('=').next().unwrap().trim() {
            "collect_every" => "collect_every = 1\n".into(),
            "time_threshold" if !line.contains("1200") => "time_threshold = 1\n".into(),
            _ => format!("{line}\n"),
        };
        let metrics: String = debian[debian.find("modules {").unwrap()..]
            .lines()
            .filter(|line| !line.starts_with("include"))
            .map(each_second)
            .collect();
        let config = format!(
            "globals {{ daemonize = no setuid = no mute = {is_aggregator} override_hostname = \"node\" override_ip = \"127.0.0.1\" }}
             cluster {{ name = \"test\" }}
             udp_send_channel {{ host = 127.0.0.1 port = {port} }}
             udp_recv_channel {{ bind = 127.0.0.1 port = {port} buffer = 200000 }}
             tcp_accept_channel {{ bind = 127.0.0.1 port = {port} }}\n{metrics}"
        );
        let path = directory.join(format!("gmond-{port}.conf"));
        std::fs::write(&path, config).unwrap();
        let mut process = Running::start(
            Command::new("/usr/sbin/gmond")
                .arg("-f")
                .arg("-c")
                .arg(path),
        );
        wait_until("gmond", || {
            assert!(process.is_alive(), "{}", process.stderr());
            TcpStream::connect(("127.0.0.1", port))
                .is_ok_and(|mut stream| stream.read_to_end(&mut Vec::new()).is_ok())
        });
        Self { process, port }
    }

    pub fn report(&self) -> String {
        std::io::read_to_string(TcpStream::connect(("127.0.0.1", self.port)).unwrap()).unwrap()
    }
}

/// In XDR.
fn text(text: &str) -> Vec<u8> {
    let mut bytes = [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// What a node says once of a metric, and what it says each time. It names itself, so gmond looks up no name.
pub fn packets(node: usize, metric: usize) -> [Vec<u8>; 2] {
    let (word, name) = (
        |number: u32| number.to_be_bytes().to_vec(),
        text(&format!("metric_{metric}")),
    );
    let id = [
        text(&format!("127.1.{}.{}:n{node}", node / 250, node % 250 + 1)),
        name.clone(),
        word(1),
    ]
    .concat();
    let extras = [
        "GROUP",
        "cpu",
        "DESC",
        "Percentage of time that the CPUs were idle",
        "TITLE",
        "CPU Idle",
    ]
    .map(text)
    .concat();
    [
        [
            word(128),
            id.clone(),
            text("float"),
            name,
            text("%"),
            word(3),
            word(90),
            word(0),
            word(3),
            extras,
        ]
        .concat(),
        [word(134), id, text("%.1f"), 42.5_f32.to_be_bytes().into()].concat(),
    ]
}
