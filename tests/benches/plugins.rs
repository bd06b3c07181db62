//! Our benchmarks beside likwid-bench's; how soon one yields; and what unsound plug-ins cost a client.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{
    Daemon, Figure, Machine, Running, finish, is_alive, milliseconds, wait_for,
};

const ROUNDS: usize = 5;

fn number_after(text: &str, mark: &str) -> Option<f64> {
    text.split_once(mark)?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// `None` for a kernel that this processor cannot run.
fn likwid(kernel: &str, size: &str, threads: usize, mark: &str) -> Option<f64> {
    let report = finish(Command::new("likwid-bench").args([
        "-t",
        kernel,
        "-W",
        &format!("N:{size}:{threads}"),
    ]))
    .stdout;
    number_after(&report, mark).map(|mega| mega / 1000.0)
}

fn beside_likwid() {
    let kernels = finish(Command::new("likwid-bench").arg("-a")).success();
    let kernels: Vec<_> = kernels
        .lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| !name.contains("_sp"))
        .collect();
    let cores =
        finish(Command::new("sh").args(["-c", "lscpu -p=CORE | grep -v '#' | sort -u | wc -l"]))
            .success()
            .trim()
            .parse()
            .unwrap();
    println!(
        "| Figure | Ours | likwid-bench's best kernel | Its figure | Ratio |\n|---|---|---|---|---|"
    );
    for (suite, family, mark) in [
        ("flops", "peakflops", "MFlops/s:"),
        ("triad", "stream", "MByte/s:"),
    ] {
        for (scope, threads) in [("core", 1), ("node", cores)] {
            let size = if suite == "flops" {
                format!("{}kB", 16 * threads)
            } else {
                "1GB".into()
            };
            let theirs = |kernel| likwid(kernel, &size, threads, mark);
            let tried = kernels
                .iter()
                .filter(|name| name.starts_with(family))
                .filter_map(|name| Some((theirs(name)?, name)));
            let best = tried.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1;
            let ours = || {
                number_after(
                    &finish(Command::new(env!("CARGO_BIN_EXE_rollcall-bench")).arg(suite))
                        .success(),
                    &format!("{suite}.{scope}="),
                )
            };
            // In turns, since the machine drifts.
            let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS)
                .map(|_| (ours().unwrap(), theirs(best).unwrap()))
                .unzip();
            let (ours, theirs) = (Figure(ours).median(), Figure(theirs).median());
            println!(
                "| `{suite}.{scope}` | {ours:.1} | `{best}` | {theirs:.1} | {:.2} |",
                ours / theirs
            );
        }
    }
}

fn time_to_yield() {
    let round = |number: u64| {
        let state = tempfile::tempdir().unwrap();
        let daemon = Daemon::start(
            Command::new(env!("CARGO_BIN_EXE_rollcalld"))
                .arg("--state-dir")
                .arg(state.path()),
        );
        sleep(Duration::from_millis(2500 + 1000 * number));
        // A run that has yielded to the machine's own work starts again later.
        let pid = wait_for("a benchmark", || {
            let children =
                finish(Command::new("pgrep").args(["-P", &daemon.process.id().to_string()]));
            children.stdout.lines().next().map(str::to_owned)
        });
        let (_work, start) = (
            Running::start(Command::new("sh").args(["-c", "while :; do :; done"])),
            Instant::now(),
        );
        while is_alive(&pid) {
            sleep(Duration::from_millis(2));
        }
        start.elapsed().as_millis()
    };
    let times: Vec<_> = (0..10).map(round).collect();
    println!("\nFrom the start of a job to the end of the benchmark, ms: {times:?}\n");
}

fn beside_unsound_plugins() {
    println!("| Plug-ins | A reply's median, ms | Worst of 100 |\n|---|---|---|");
    let unsound = [
        "/no/such/program",
        "kill -SEGV $$",
        "sleep 600",
        "yes",
        "sleep 600 &",
        "echo what",
    ];
    for scripts in [&unsound[..0], &unsound] {
        let table = |(n, script)| {
            format!(
                "[[plugin]]\nname='p{n}'\nkind='probe'\ncommand=['sh','-c','{script}']\nevery='1s'\ntimeout='1s'\n"
            )
        };
        let files = Machine::new(1);
        files.write(
            "config",
            scripts.iter().enumerate().map(table).collect::<String>(),
        );
        let daemon = Daemon::start(
            Command::new(env!("CARGO_BIN_EXE_rollcalld"))
                .args(["--no-benchmarks", "--config"])
                .arg(files.root().join("config")),
        );
        let mut client = daemon.connect();
        client.send("send\n").reply();
        let times = Figure::of(100, || {
            sleep(Duration::from_millis(50));
            milliseconds(|| _ = client.send("send\n").reply())
        });
        println!(
            "| {} | {:.2} | {:.2} |",
            scripts.len(),
            times.median(),
            times.most()
        );
    }
}

fn main() {
    beside_likwid();
    time_to_yield();
    beside_unsound_plugins();
}
