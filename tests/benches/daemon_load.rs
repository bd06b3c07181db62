//! Measures the daemon under a burst of clients, beside clients that never read, and on made-up
//! nodes of growing size.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rollcall_testbed::{Daemon, Figure, Machine, Peer, milliseconds, raise_descriptor_limit};

/// Starts a daemon that reads /proc and /sys below `root`.
fn start_daemon(root: impl AsRef<Path>) -> Daemon {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcalld"));
    command.args(["--no-benchmarks", "--root"]);
    Daemon::start(command.arg(root.as_ref()))
}

/// Opens `count` connections, and then sends `commands` on each.
fn connect_clients(daemon: &Daemon, count: usize, commands: &str) -> Vec<Peer> {
    let mut clients: Vec<Peer> = (0..count).map(|_| daemon.connect()).collect();
    for client in &mut clients {
        client.send(commands);
    }
    clients
}

fn measure_a_burst() {
    let daemon = start_daemon("/");
    daemon.ask("send\n");
    let time_ms = milliseconds(|| {
        let mut clients = connect_clients(&daemon, 1000, "send\n");
        for client in &mut clients {
            assert!(client.reply().contains("<status"));
        }
    });
    let peak_mib = daemon.process.peak_mib();
    println!("1,000 clients at once: all served in {time_ms:.0} ms; peak memory {peak_mib:.1} MiB");
}

fn measure_beside_clients_that_never_read() {
    println!(
        "| Clients that never read | A good client's median, ms | Worst, ms | Peak memory, MiB |"
    );
    println!("|---|---|---|---|");
    for count in [0, 100] {
        let daemon = start_daemon("/");
        daemon.ask("sendall\n");
        let _never_reading = connect_clients(&daemon, count, &"sendall\n".repeat(1000));
        let times = Figure::of(100, || {
            let time_ms = milliseconds(|| assert!(daemon.ask("send\n").status.is_some()));
            sleep(Duration::from_millis(50));
            time_ms
        });
        let median_ms = times.median();
        let worst_ms = times.most();
        let peak_mib = daemon.process.peak_mib();
        println!("| {count} | {median_ms:.1} | {worst_ms:.1} | {peak_mib:.1} |");
    }
}

struct NodeSize {
    cpus: u32,
    processes: u32,
    interfaces: u32,
}

impl NodeSize {
    /// The largest node's size, divided by `divisor`.
    fn fraction_of_largest(divisor: u32) -> Self {
        Self {
            cpus: 512 / divisor,
            processes: 20_000 / divisor,
            interfaces: 1000 / divisor,
        }
    }

    fn make_machine(&self) -> Machine {
        let machine = Machine::new(self.cpus / 2);
        for pid in 1..=self.processes {
            machine.add_process(pid, 1000 + pid % 50, "solver");
        }
        let counters = "1000 ".repeat(16);
        let net_dev: String = (0..self.interfaces)
            .map(|number| format!("veth{number}: {counters}\n"))
            .collect();
        machine.write("proc/net/dev", net_dev);
        machine
    }
}

fn measure_a_large_node(size: &NodeSize) {
    let machine = size.make_machine();
    let daemon = start_daemon(machine.root());
    daemon.ask("sendall\n");
    let times = Figure::of(9, || {
        // After this pause the daemon cannot answer from its last sample.
        sleep(Duration::from_millis(300));
        let mut reply = String::new();
        let time_ms = milliseconds(|| reply = daemon.connect().send("sendall\n").reply());
        assert_eq!(reply.matches("<process ").count(), size.processes as usize);
        time_ms
    });
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.id())).unwrap();
    println!(
        "| {} | {} | {} | {:.0} | {:.1} | {} |",
        size.cpus,
        size.processes,
        size.interfaces,
        times.median(),
        daemon.process.peak_mib(),
        descriptors.count()
    );
}

fn main() {
    raise_descriptor_limit();
    measure_a_burst();
    println!();
    measure_beside_clients_that_never_read();
    println!();
    println!("| CPUs | Processes | Interfaces | `sendall`, ms | Peak memory, MiB | Descriptors |");
    println!("|---|---|---|---|---|---|");
    for divisor in [4, 2, 1] {
        measure_a_large_node(&NodeSize::fraction_of_largest(divisor));
    }
}
