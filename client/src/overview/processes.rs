//! Tells the processes that are at work from background noise.

use rollcall_schemas::model::Process;

/// A process that uses fewer CPUs than this is background noise.
const LEAST_BUSY_CPUS: f64 = 0.05;

/// Whether the process uses a CPU, or waits for I/O.
pub fn is_at_work(process: &Process) -> bool {
    let waits_for_io = process.state.as_deref() == Some("D");
    process.cpu.unwrap_or(0.0) >= LEAST_BUSY_CPUS || waits_for_io
}
