//! Times sweeps of `/bin/true` in turns with xargs, GNU parallel and HyperQueue, and measures how
//! busy a sweep keeps its slots.
//!
//! It needs root, and the packages of the system tests. HyperQueue is measured if
//! `HYPERQUEUE_PYTHON` names a Python that has the package `hyperqueue`, and that any user may run.

use rollcall_testbed::{Figure, Lab, finish_long_work};
use serde_json::Value;

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROUNDS: usize = 5;
/// Every runner has as many slots as the machine on which the figures were first taken has cores.
const SLOTS: u32 = 2;
const TASKS: u32 = 10_000;
/// GNU parallel gets fewer tasks, or it would take minutes.
const TASKS_OF_PARALLEL: u32 = 500;

const BUSY_SLOTS: u32 = 16;
const BUSY_TASKS: u32 = 20 * BUSY_SLOTS;

/// One way to run the tasks, and its times.
struct Runner {
    name: &'static str,
    /// A script that prints the microseconds which all tasks have taken.
    script: String,
    task_count: u32,
    us_per_task: Figure,
}

impl Runner {
    /// A runner that reads its values from standard input. Its start-up is a part of its time.
    fn of_command(name: &'static str, command: &str, task_count: u32) -> Self {
        let script = timed(&format!("seq {task_count} | {command} /bin/true"));
        Self::of_script(name, script, task_count)
    }

    fn of_script(name: &'static str, script: String, task_count: u32) -> Self {
        Self {
            name,
            script,
            task_count,
            us_per_task: Figure::default(),
        }
    }

    fn measure(&mut self, lab: &Lab) {
        let time_us = run_for_number(lab, &self.script);
        self.us_per_task.push(time_us / f64::from(self.task_count));
    }
}

/// The shell takes the time, so entering the test host is not included.
fn timed(command: &str) -> String {
    let now_us = "${EPOCHREALTIME/.}";
    format!("rm -rf logs; start={now_us}; {command} && echo $(({now_us} - start))")
}

fn run_for_number(lab: &Lab, script: &str) -> f64 {
    let output = finish_long_work(&mut lab.command(script)).success();
    output.lines().last().unwrap().parse().unwrap()
}

fn runners(lab: &Lab) -> Vec<Runner> {
    // The hosts share the machine's cores, so each sees the others' load.
    let each = format!("rollcall each -j {SLOTS} --oversubscribe");
    let over_ssh = format!("{each} -w 'ssh://n[1-{SLOTS}]' --per-node 1");
    let parallel_over_ssh = "parallel --will-cite --ssh 'ssh -F /run/ana/sharing' -S 1/n1,1/n2";
    let mut runners = vec![
        Runner::of_command("`xargs -P`", &format!("xargs -n 1 -P {SLOTS}"), TASKS),
        Runner::of_command("`rollcall each`", &each, TASKS),
        Runner::of_command(
            "`rollcall each --logs`",
            &format!("{each} --logs logs"),
            TASKS,
        ),
        Runner::of_command("`rollcall each`, over ssh", &over_ssh, TASKS),
        Runner::of_command(
            "GNU parallel",
            &format!("parallel --will-cite -j {SLOTS}"),
            TASKS_OF_PARALLEL,
        ),
        Runner::of_command(
            "GNU parallel, over ssh",
            parallel_over_ssh,
            TASKS_OF_PARALLEL,
        ),
    ];
    match std::env::var("HYPERQUEUE_PYTHON") {
        Ok(python) => {
            lab.write("hyperqueue_sweep.py", include_str!("hyperqueue_sweep.py"));
            let script = format!("'{python}' hyperqueue_sweep.py {TASKS} {SLOTS}");
            runners.push(Runner::of_script("HyperQueue", script, TASKS));
        }
        Err(_) => println!("HyperQueue is skipped, since HYPERQUEUE_PYTHON is not set."),
    }
    runners
}

/// The tasks' own times, as a share of all slots' time from the command's start to its end.
fn busy_percent(lab: &Lab) -> f64 {
    let sweep = format!(
        "yes 1 | head -{BUSY_TASKS} |
             rollcall each -w 'ssh://n[1-4]' -j {BUSY_SLOTS} --oversubscribe --logs logs sleep"
    );
    let time_s = run_for_number(lab, &timed(&sweep)) / 1e6;
    let journal = lab.read("logs/tasks.jsonl").unwrap();
    let lines = journal
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let busy_s: f64 = lines.map(|line| line["seconds"].as_f64().unwrap()).sum();
    100.0 * busy_s / (time_s * f64::from(BUSY_SLOTS))
}

fn main() {
    let lab = Lab::new(4, ROLLCALL);
    // GNU parallel then keeps its ssh connections open, as Rollcall does.
    let prepare = "
        cat ../ssh_config >~/sharing
        echo 'ControlMaster auto' >>~/sharing
        echo 'ControlPersist 30m' >>~/sharing
        echo 'ControlPath ~/shared-%C' >>~/sharing
        for host in n1 n2; do ssh -F ~/sharing $host true </dev/null >/dev/null 2>&1; done
        rollcall status -w 'ssh://n[1-4]' --timeout 60s";
    lab.shell(prepare).success();

    // The runners take turns, since the machine's speed drifts.
    let mut runners = runners(&lab);
    for _ in 0..ROUNDS {
        for runner in &mut runners {
            runner.measure(&lab);
        }
    }
    println!("| Runner | µs a task | Against xargs |\n|---|---|---|");
    let floor = runners[0].us_per_task.median();
    for Runner {
        name, us_per_task, ..
    } in &runners
    {
        println!(
            "| {name} | {us_per_task} | {:.2} |",
            us_per_task.median() / floor
        );
    }

    let busy = Figure::of(3, || busy_percent(&lab));
    println!("\nWith tasks of 1 s, {BUSY_SLOTS} slots were busy for {busy}% of the time.");
}
