//! The daemon under a burst of clients, beside clients that never read, and on made-up nodes of growing size.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{Daemon, Machine, raise_descriptor_limit};

fn daemon(root: &std::path::Path) -> Daemon {
    Daemon::start(Command::new(env!("CARGO_BIN_EXE_rollcalld")).args(["--no-benchmarks", "--root"]).arg(root))
}

fn ms(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

fn burst() {
    let daemon = daemon("/".as_ref());
    daemon.ask("send\n");
    let time = ms(|| {
        let mut clients: Vec<_> = (0..1000).map(|_| daemon.connect()).collect();
        clients.iter_mut().for_each(|client| _ = client.send("send\n"));
        clients.iter_mut().for_each(|client| assert!(client.reply().contains("<status")));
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
        deaf.iter_mut().for_each(|client| _ = client.send("sendall\n".repeat(1000)));
        let round = |_| {
            let time = ms(|| assert!(daemon.ask("send\n").status.is_some()));
            sleep(Duration::from_millis(50));
            time
        };
        let mut times: Vec<_> = (0..100).map(round).collect();
        times.sort_by(f64::total_cmp);
        println!("| {count} | {:.1} | {:.1} | {:.1} |", times[50], times[99], daemon.process.peak_mib());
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
            (0..interfaces).map(|n| format!("veth{n}: {}\n", "1000 ".repeat(16))).collect::<String>(),
        );
        let daemon = daemon(machine.root());
        let round = |_| {
            sleep(Duration::from_millis(300));
            let mut reply = String::new();
            let time = ms(|| reply = daemon.connect().send("sendall\n").reply());
            assert_eq!(reply.matches("<process ").count(), processes as usize);
            time
        };
        daemon.ask("sendall\n");
        let mut times: Vec<_> = (0..9).map(round).collect();
        times.sort_by(f64::total_cmp);
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.id())).unwrap().count();
        println!(
            "| {cpus} | {processes} | {interfaces} | {:.0} | {:.1} | {descriptors} |",
            times[4],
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
