//! The daemon under a burst of clients, beside clients that never read, and on made-up nodes of growing size.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rollcall_testbed::{Daemon, Figure, Machine, milliseconds, raise_descriptor_limit};

fn daemon(root: &std::path::Path) -> Daemon {
    Daemon::start(
        Command::new(env!("CARGO_BIN_EXE_rollcalld"))
            .args(["--no-benchmarks", "--root"])
            .arg(root),
    )
}

fn burst() {
    let daemon = daemon("/".as_ref());
    daemon.ask("send\n");
    let time = milliseconds(|| {
        let mut clients: Vec<_> = (0..1000).map(|_| daemon.connect()).collect();
        clients
            .iter_mut()
            .for_each(|client| _ = client.send("send\n"));
        clients
            .iter_mut()
            .for_each(|client| assert!(client.reply().contains("<status")));
    });
    println!(
        "1,000 clients at once: all served in {time:.0} ms; peak memory {:.1} MiB\n",
        daemon.process.peak_mib()
    );
}

fn beside_deaf_clients() {
    println!(
        "| Clients that never read | A good client's median, ms | Worst, ms | Peak memory, MiB |\n|---|---|---|---|"
    );
    for count in [0, 100] {
        let daemon = daemon("/".as_ref());
        daemon.ask("sendall\n");
        let mut deaf: Vec<_> = (0..count).map(|_| daemon.connect()).collect();
        deaf.iter_mut()
            .for_each(|client| _ = client.send("sendall\n".repeat(1000)));
        let round = || {
            let time = milliseconds(|| assert!(daemon.ask("send\n").status.is_some()));
            sleep(Duration::from_millis(50));
            time
        };
        let times = Figure::of(100, round);
        println!(
            "| {count} | {:.1} | {:.1} | {:.1} |",
            times.median(),
            times.most(),
            daemon.process.peak_mib()
        );
    }
}

fn large_nodes() {
    println!(
        "\n| CPUs | Processes | Interfaces | `sendall`, ms | Peak memory, MiB | Descriptors |\n|---|---|---|---|---|---|"
    );
    for part in [4, 2, 1] {
        let (cpus, processes, interfaces) = (512 / part, 20_000 / part, 1000 / part);
        let machine = Machine::new(cpus / 2);
        (1..=processes).for_each(|pid| machine.add_process(pid, 1000 + pid % 50, "solver"));
        machine.write(
            "proc/net/dev",
            (0..interfaces)
                .map(|n| format!("veth{n}: {}\n", "1000 ".repeat(16)))
                .collect::<String>(),
        );
        let daemon = daemon(machine.root());
        let round = || {
            sleep(Duration::from_millis(300));
            let mut reply = String::new();
            let time = milliseconds(|| reply = daemon.connect().send("sendall\n").reply());
            assert_eq!(reply.matches("<process ").count(), processes as usize);
            time
        };
        daemon.ask("sendall\n");
        let times = Figure::of(9, round);
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.id()))
            .unwrap()
            .count();
        println!(
            "| {cpus} | {processes} | {interfaces} | {:.0} | {:.1} | {descriptors} |",
            times.median(),
            daemon.process.peak_mib()
        );
    }
}

fn main() {
    raise_descriptor_limit();
    burst();
    beside_deaf_clients();
    large_nodes();
}
