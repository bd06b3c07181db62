//! Ganglia's gmond, and the packets of the nodes that report to it.

use std::fs;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use rollcall_testbed::{Running, free_port, wait_until};

/// What a gmond is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It measures its own node.
    Agent,
    /// It only gathers what other nodes send.
    Aggregator,
}

/// A running gmond. Dropping it kills it.
pub struct Gmond {
    pub process: Running,
    /// Its port on loopback, for both TCP and UDP.
    pub port: u16,
}

impl Gmond {
    /// Starts gmond with Debian's modules and metrics. It collects them each second, and uses
    /// unicast on loopback in place of multicast.
    pub fn start(directory: &Path, role: Role) -> Self {
        let port = free_port();
        let mute = role == Role::Aggregator;
        let metrics = debian_metrics_each_second();
        let config = format!(
            r#"globals {{
                daemonize = no
                setuid = no
                mute = {mute}
                override_hostname = "node"
                override_ip = "127.0.0.1"
            }}
            cluster {{ name = "test" }}
            udp_send_channel {{ host = 127.0.0.1 port = {port} }}
            udp_recv_channel {{ bind = 127.0.0.1 port = {port} buffer = 200000 }}
            tcp_accept_channel {{ bind = 127.0.0.1 port = {port} }}
            {metrics}"#
        );
        let path = directory.join(format!("gmond-{port}.conf"));
        fs::write(&path, config).unwrap();

        let mut command = Command::new("/usr/sbin/gmond");
        command.args(["-f", "-c"]).arg(path);
        let mut process = Running::start(&mut command);
        wait_until("gmond", || {
            process.assert_alive();
            TcpStream::connect(("127.0.0.1", port))
                .is_ok_and(|mut stream| stream.read_to_end(&mut Vec::new()).is_ok())
        });
        Self { process, port }
    }

    /// Fetches all that gmond knows, as XML.
    pub fn report(&self) -> String {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        io::read_to_string(stream).unwrap()
    }
}

/// The modules and metrics of Debian's config, changed so that they are sent each second.
fn debian_metrics_each_second() -> String {
    let debian = fs::read_to_string("/etc/ganglia/gmond.conf").unwrap();
    let start = debian.find("modules {").unwrap();

    let mut config = String::new();
    for line in debian[start..].lines() {
        if line.starts_with("include") {
            continue;
        }
        let key = line.split('=').next().unwrap().trim();
        config += match key {
            "collect_every" => "collect_every = 1",
            // The facts that never change are sent every 1200 s, and keep that pace.
            "time_threshold" if !line.contains("1200") => "time_threshold = 1",
            _ => line,
        };
        config.push('\n');
    }
    config
}

/// The two packets in which a node reports one metric.
pub struct MetricPackets {
    /// The description of the metric, which a node sends when it starts.
    pub metadata: Vec<u8>,
    /// The value, which a node sends each time.
    pub value: Vec<u8>,
}

impl MetricPackets {
    const METADATA_TYPE: u32 = 128;
    const FLOAT_VALUE_TYPE: u32 = 134;
    /// Tells gmond that the packet names its node, so gmond looks up no name.
    const SPOOFED: u32 = 1;
    /// The value may both rise and fall.
    const SLOPE_BOTH: u32 = 3;
    const MAX_INTERVAL_S: u32 = 90;
    const NEVER_EXPIRES: u32 = 0;
    const EXTRAS: [(&str, &str); 3] = [
        ("GROUP", "cpu"),
        ("DESC", "Percentage of time that the CPUs were idle"),
        ("TITLE", "CPU Idle"),
    ];

    pub fn new(address: Ipv4Addr, hostname: &str, metric: &str) -> Self {
        let header = [
            xdr_string(&format!("{address}:{hostname}")),
            xdr_string(metric),
            xdr_u32(Self::SPOOFED),
        ]
        .concat();

        let mut metadata = [
            xdr_u32(Self::METADATA_TYPE),
            header.clone(),
            xdr_string("float"),
            xdr_string(metric),
            xdr_string("%"),
            xdr_u32(Self::SLOPE_BOTH),
            xdr_u32(Self::MAX_INTERVAL_S),
            xdr_u32(Self::NEVER_EXPIRES),
            xdr_u32(Self::EXTRAS.len() as u32),
        ]
        .concat();
        for (key, text) in Self::EXTRAS {
            metadata.extend(xdr_string(key));
            metadata.extend(xdr_string(text));
        }

        let value = [
            xdr_u32(Self::FLOAT_VALUE_TYPE),
            header,
            xdr_string("%.1f"),
            xdr_u32(42.5_f32.to_bits()),
        ]
        .concat();
        Self { metadata, value }
    }
}

fn xdr_u32(number: u32) -> Vec<u8> {
    number.to_be_bytes().to_vec()
}

fn xdr_string(text: &str) -> Vec<u8> {
    let mut bytes = xdr_u32(text.len() as u32);
    bytes.extend_from_slice(text.as_bytes());
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
