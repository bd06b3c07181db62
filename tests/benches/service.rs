//! One service on 10,000 simulated nodes that report each second. `NODES` and `SOAK_MINUTES` change the size and the
//! length; with `PUBLISH=nats://...` it also measures publishing, and a second service that reads that.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rollcall_testbed::{Behaviour, Figure, LargeFleet, Served, milliseconds, wait_until};

const PICK: &str = r#"{"np": 16, "per_node": 1, "reasons": false}"#;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn seconds(work: impl FnOnce()) -> f64 {
    milliseconds(work) / 1000.0
}

fn up(service: &Served) -> usize {
    service.metric("cluster_nodes{state=\"up\"}") as usize
}

fn cores(service: &Served) -> f64 {
    let before = service.metric("service_cpu_seconds_total");
    let time = seconds(|| sleep(Duration::from_secs(20)));
    (service.metric("service_cpu_seconds_total") - before) / time
}

fn mib(service: &Served) -> f64 {
    service.metric("service_resident_bytes") / f64::from(1 << 20)
}

fn pick_ms(service: &Served) -> f64 {
    milliseconds(|| assert!([200, 409].contains(&service.ask("POST /v1/map", PICK).status)))
}

fn main() {
    LargeFleet::simulate_if_asked();
    let count = setting("NODES", 10_000);
    let mut fleet = LargeFleet::start(count);
    let hosts = fleet.hosts.clone();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("hosts");
    std::fs::write(&file, &hosts).unwrap();
    let serve = |flags: &[&str]| {
        Served::start(
            Command::new(env!("CARGO_BIN_EXE_rollcall"))
                .arg("serve")
                .args(flags)
                .current_dir(&directory),
        )
    };
    let nats = std::env::var("PUBLISH").ok();
    let service = serve(
        &[
            &["-f", "hosts"][..],
            &nats
                .as_deref()
                .map_or(["--state-dir", "."], |url| ["--publish", url]),
        ]
        .concat(),
    );
    let await_up = |wanted| wait_until("the nodes", || up(&service) == wanted);
    await_up(count);
    println!(
        "| {count} nodes | |\n|---|---|\n| CPU, cores | {:.2} |",
        cores(&service)
    );
    println!(
        "| Memory a node, all included, KiB | {:.1} |",
        mib(&service) * 1024.0 / count as f64
    );
    println!(
        "| Pick 16 nodes, median of 21, ms | {:.1} |",
        Figure::of(21, || pick_ms(&service)).median()
    );
    if let Some(url) = nats {
        let reader = serve(&["--from", &url]);
        wait_until("the reader", || up(&reader) == count);
        println!("| The reader's CPU, cores | {:.2} |", cores(&reader));
        println!(
            "| Its memory a node, KiB | {:.1} |",
            mib(&reader) * 1024.0 / count as f64
        );
        return println!(
            "| Pick 16 nodes there, ms | {:.1} |",
            Figure::of(21, || pick_ms(&reader)).median()
        );
    }

    let first = format!(
        "/v1/nodes/{}",
        service.get("/v1/summary")["nodes"][0]["name"]
            .as_str()
            .unwrap()
    );
    for (behaviour, state) in [(Behaviour::HangUp, "down"), (Behaviour::Silent, "late")] {
        fleet.change(0..1, &behaviour);
        let time = seconds(|| wait_until(state, || service.get(&first)["state"] == state));
        println!("| From {behaviour:?} to `{state}`, s | {time:.2} |");
        fleet.change(0..1, &Behaviour::Answer);
        await_up(count);
    }
    fleet.change(0..count, &Behaviour::HangUp);
    let mut slowest = 0.0_f64;
    for _ in 0..300 {
        sleep(Duration::from_millis(100));
        slowest = slowest.max(pick_ms(&service));
    }
    fleet.change(0..count, &Behaviour::Answer);
    let whole = seconds(|| {
        wait_until("the nodes", || {
            slowest = slowest.max(pick_ms(&service));
            up(&service) == count
        });
    });
    println!(
        "| From the return of all, after 30 s away, to a whole view, s | {whole:.1} |\n| The slowest map meanwhile, ms | {slowest:.0} |"
    );

    // Each 10 s a tenth of the nodes hang up or fall silent, and some leave the file. A subscriber reads nothing.
    let mut sizes = Vec::new();
    let mut subscriber = TcpStream::connect(service.address).unwrap();
    subscriber
        .write_all(b"GET /v1/events HTTP/1.0\r\n\r\n")
        .unwrap();
    for round in 0..6 * setting("SOAK_MINUTES", 20) {
        let from = round % 10 * count / 10;
        fleet.change(0..count, &Behaviour::Answer);
        fleet.change(
            from..from + count / 10,
            &[Behaviour::HangUp, Behaviour::Silent][round / 3 % 2],
        );
        std::fs::write(
            &file,
            if round % 2 == 0 {
                hosts.split_once(',').map_or(&*hosts, |(_, rest)| rest)
            } else {
                &hosts
            },
        )
        .unwrap();
        for path in [
            "/v1/summary",
            "/v1/findings",
            "/v1/summary",
            "/v1/nodes",
            "/v1/targets",
        ] {
            let time = seconds(|| assert_eq!(service.ask(&format!("GET {path}"), "").status, 200))
                + pick_ms(&service) / 1000.0;
            sleep(Duration::from_secs_f64((2.0 - time).max(0.0)));
        }
        sizes.push(mib(&service));
    }
    let peaks: Vec<_> = sizes
        .chunks(12)
        .map(|part| format!("{:.0}", part.iter().copied().fold(0.0, f64::max)))
        .collect();
    println!(
        "| The most memory in each 2 min of the soak, MiB | {} |",
        peaks.join(", ")
    );
}
