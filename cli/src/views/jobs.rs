//! The view with a row for each process that is at work.

use rollcall_client::model::{Node, Process};
use rollcall_client::overview::is_at_work;

use super::cell::Cell::{self, Bytes, Count, Real, Seconds, Text};
use super::view::{Row, View, column};

pub(super) const JOBS: View = View {
    name: "jobs",
    columns: &[
        column("PID", "pid", |row| Some(Count(process(row)?.pid?.into()))),
        column("USER", "user", user),
        column("CPUS", "cpu", |row| Some(Real(process(row)?.cpu?, 2))),
        column("MEMORY", "rss_bytes", |row| {
            process(row)?.rss_bytes.map(Bytes)
        }),
        column("TIME", "run_s", |row| process(row)?.run_s.map(Seconds)),
        column("COMMAND", "command", command),
    ],
    table_order: &[],
    items: processes_at_work,
    remark: missing_processes,
    ends_in_text: true,
    is_shown_whole: false,
    needs_processes: true,
};

fn process(row: Row<'_>) -> Option<&Process> {
    row.node.pids.as_ref()?.processes.get(row.item?)
}

/// The user's name, or else the uid.
fn user(row: Row<'_>) -> Option<Cell> {
    let process = process(row)?;
    match &process.user {
        Some(name) => Some(Text(name.clone())),
        None => Some(Text(process.uid?.to_string())),
    }
}

/// The command line, or else the program's name.
fn command(row: Row<'_>) -> Option<Cell> {
    let process = process(row)?;
    let text = process.command.as_ref().or(process.name.as_ref())?;
    Some(Text(text.clone()))
}

/// The indices of the processes that use a CPU or wait for I/O, the busiest first.
fn processes_at_work(node: &Node) -> Vec<usize> {
    let Some(pids) = &node.pids else {
        return Vec::new();
    };
    let processes = &pids.processes;
    let mut indices: Vec<_> = (0..processes.len())
        .filter(|&index| is_at_work(&processes[index]))
        .collect();
    indices.sort_by(|&a, &b| cpus(&processes[b]).total_cmp(&cpus(&processes[a])));
    indices
}

fn cpus(process: &Process) -> f64 {
    process.cpu.unwrap_or(0.0)
}

/// Why a node's list of processes is incomplete. It is said once, in the node's last row.
fn missing_processes(row: Row<'_>) -> Option<String> {
    let Some(pids) = &row.node.pids else {
        return Some("it does not report its processes".into());
    };
    let gap = pids.unavailable.first()?;
    let is_last_row = row.item == processes_at_work(row.node).last().copied();
    is_last_row.then(|| gap.to_string())
}
