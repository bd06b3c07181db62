//! Compares our benchmarks with likwid-bench's, times how soon a benchmark yields to a job, and
//! measures what faulty plug-ins cost a client.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{
    Daemon, Figure, Running, finish, is_alive, milliseconds, number_after, wait_for,
};

const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");
const ROLLCALL_BENCH: &str = env!("CARGO_BIN_EXE_rollcall-bench");
const ROUNDS: usize = 5;

/// One of our suites, and how likwid-bench measures the same thing.
struct Suite {
    name: &'static str,
    /// How the names of the matching kernels of likwid-bench start.
    kernel_prefix: &'static str,
    /// What stands before the result in likwid-bench's report.
    result_label: &'static str,
    /// The size of the working set for a number of threads.
    working_set: fn(usize) -> String,
}

const SUITES: [Suite; 2] = [
    Suite {
        name: "flops",
        kernel_prefix: "peakflops",
        result_label: "MFlops/s:",
        working_set: |threads| format!("{}kB", 16 * threads),
    },
    Suite {
        name: "triad",
        kernel_prefix: "stream",
        result_label: "MByte/s:",
        working_set: |_threads| "1GB".to_owned(),
    },
];

impl Suite {
    /// Runs our suite, and returns its result for the scope `core` or `node`.
    fn run_ours(&self, scope: &str) -> f64 {
        let report = finish(Command::new(ROLLCALL_BENCH).arg(self.name)).success();
        number_after(&report, &format!("{}.{scope}=", self.name)).unwrap()
    }

    /// Runs a kernel of likwid-bench, and returns its result in our unit. There is no result if
    /// this processor cannot run the kernel.
    fn run_likwid(&self, kernel: &str, threads: usize) -> Option<f64> {
        let workgroup = format!("N:{}:{threads}", (self.working_set)(threads));
        let likwid = finish(Command::new("likwid-bench").args(["-t", kernel, "-W", &workgroup]));
        let mega = number_after(&likwid.stdout, self.result_label)?;
        Some(mega / 1000.0)
    }

    /// Tries each matching kernel of double precision once, and returns the name of the fastest.
    fn fastest_kernel(&self, threads: usize) -> String {
        let listing = finish(Command::new("likwid-bench").arg("-a")).success();
        let (fastest, _result) = listing
            .lines()
            .filter_map(|line| line.split(' ').next())
            .filter(|kernel| kernel.starts_with(self.kernel_prefix) && !kernel.contains("_sp"))
            .filter_map(|kernel| Some((kernel, self.run_likwid(kernel, threads)?)))
            .max_by(|(_, left), (_, right)| left.total_cmp(right))
            .unwrap();
        fastest.to_owned()
    }

    fn compare(&self, scope: &str, threads: usize) {
        let kernel = self.fastest_kernel(threads);
        let mut ours = Figure::default();
        let mut theirs = Figure::default();
        // The two take turns, since the machine's speed drifts.
        for _ in 0..ROUNDS {
            ours.push(self.run_ours(scope));
            theirs.push(self.run_likwid(&kernel, threads).unwrap());
        }
        let name = self.name;
        let ours = ours.median();
        let theirs = theirs.median();
        let ratio = ours / theirs;
        println!("| `{name}.{scope}` | {ours:.1} | `{kernel}` | {theirs:.1} | {ratio:.2} |");
    }
}

fn count_cores() -> usize {
    let script = "lscpu -p=CORE | grep -v '#' | sort -u | wc -l";
    let count = finish(Command::new("sh").args(["-c", script])).success();
    count.trim().parse().unwrap()
}

fn compare_with_likwid() {
    let cores = count_cores();
    println!("| Figure | Ours | likwid-bench's best kernel | Its figure | Ratio |");
    println!("|---|---|---|---|---|");
    for suite in &SUITES {
        suite.compare("core", 1);
        suite.compare("node", cores);
    }
}

/// Starts a job once a new daemon has run for `delay`, and times how soon its benchmark ends.
fn time_to_yield(delay: Duration) -> Duration {
    let state = tempfile::tempdir().unwrap();
    let daemon = Daemon::start(Command::new(ROLLCALLD).arg("--state-dir").arg(state.path()));
    let daemon_pid = daemon.process.id().to_string();
    sleep(delay);
    // A benchmark that has yielded to the machine's own work starts again later.
    let benchmark_pid = wait_for("a benchmark", || {
        let children = finish(Command::new("pgrep").args(["-P", &daemon_pid]));
        children.stdout.lines().next().map(str::to_owned)
    });

    let _job = Running::start(Command::new("sh").args(["-c", "while :; do :; done"]));
    let start = Instant::now();
    while is_alive(&benchmark_pid) {
        sleep(Duration::from_millis(2));
    }
    start.elapsed()
}

fn measure_yielding() {
    let mut times_ms = Vec::new();
    for round in 0..10 {
        // Each round meets the benchmarks one second further on.
        let delay = Duration::from_millis(2500 + 1000 * round);
        times_ms.push(time_to_yield(delay).as_millis());
    }
    println!("From the start of a job to the end of the benchmark, ms: {times_ms:?}");
}

/// Times a client's replies from a daemon that runs each of these scripts as a probe every second.
fn measure_beside_probes(scripts: &[&str]) {
    let mut config = String::new();
    for (number, script) in scripts.iter().enumerate() {
        config += &format!(
            "[[plugin]]\n\
             name = 'p{number}'\n\
             kind = 'probe'\n\
             command = ['sh', '-c', '{script}']\n\
             every = '1s'\n\
             timeout = '1s'\n"
        );
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config");
    std::fs::write(&path, config).unwrap();
    let mut command = Command::new(ROLLCALLD);
    let daemon = Daemon::start(command.args(["--no-benchmarks", "--config"]).arg(path));

    let mut client = daemon.connect();
    client.send("send\n").reply();
    let times = Figure::of(100, || {
        sleep(Duration::from_millis(50));
        milliseconds(|| {
            client.send("send\n").reply();
        })
    });
    let median_ms = times.median();
    let worst_ms = times.most();
    println!("| {} | {median_ms:.2} | {worst_ms:.2} |", scripts.len());
}

fn measure_faulty_plugins() {
    println!("| Plug-ins | A reply's median, ms | Worst of 100 |");
    println!("|---|---|---|");
    measure_beside_probes(&[]);
    measure_beside_probes(&[
        "/no/such/program",
        "kill -SEGV $$",
        "sleep 600",
        "yes",
        "sleep 600 &",
        "echo what",
    ]);
}

fn main() {
    compare_with_likwid();
    println!();
    measure_yielding();
    println!();
    measure_faulty_plugins();
}
