//! The view with a row for each process that is at work.

use rollcall_client::model::{Node, Process};

use super::Cell::{Bytes, Count, Real, Seconds, Text};
use super::{Subject, View, column};

/// Below this many CPUs' worth of time, a process is background noise.
const BUSY: f64 = 0.05;

pub(super) const JOBS: View = View {
    name: "jobs",
    columns: &[
        column("PID", "pid", |row| Some(Count(process(row)?.pid?.into()))),
        column("USER", "user", |row| {
            process(row)?
                .user
                .clone()
                .or(process(row)?.uid.map(|uid| uid.to_string()))
                .map(Text)
        }),
        column("CPUS", "cpu", |row| Some(Real(process(row)?.cpu?, 2))),
        column("MEMORY", "rss_bytes", |row| {
            process(row)?.rss_bytes.map(Bytes)
        }),
        column("TIME", "run_s", |row| process(row)?.run_s.map(Seconds)),
        column("COMMAND", "command", |row| {
            process(row)?
                .command
                .clone()
                .or(process(row)?.name.clone())
                .map(Text)
        }),
    ],
    items: at_work,
    remark: |row| match &row.node.pids {
        Some(pids) => pids
            .unavailable
            .first()
            .filter(|_| row.item == at_work(row.node).last().copied())
            .map(ToString::to_string),
        None => Some("it does not report its processes".into()),
    },
    ends_in_text: true,
    needs_processes: true,
};

fn process(row: Subject<'_>) -> Option<&Process> {
    row.node.pids.as_ref()?.processes.get(row.item?)
}

/// Those that use a CPU or wait for I/O, busiest first.
fn at_work(node: &Node) -> Vec<usize> {
    let processes = node.pids.as_ref().map_or(&[][..], |pids| &pids.processes);
    let cpu = |place: &usize| processes[*place].cpu.unwrap_or(0.0);
    let is_at_work =
        |place: &usize| cpu(place) >= BUSY || processes[*place].state.as_deref() == Some("D");
    let mut places: Vec<_> = (0..processes.len()).filter(is_at_work).collect();
    places.sort_by(|a, b| cpu(b).total_cmp(&cpu(a)));
    places
}
