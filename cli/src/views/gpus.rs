//! The view with a row for each GPU.

use rollcall_client::model::{GpuAvailability, GpuCapability, GpuHolder, GpuUse, Node};
use rollcall_client::overview::CardState;
use rollcall_support::text::excerpt;

use super::cell::Cell::{self, Bytes, Count, Real, Seconds, Share, Text};
use super::claims;
use super::view::{Row, View, column};

/// A remark names this many processes, and counts the rest.
const MAX_PROCESSES: usize = 4;
const MAX_NAME_CHARS: usize = 32;

// New columns come last, since readers of CSV may go by position. The table has an order of its own.
pub(super) const GPU: View = View {
    name: "gpu",
    columns: &[
        column("", "uuid", |row| card(row)?.uuid.clone().map(Text)),
        column("MEMORY", "memory_bytes", |row| {
            card(row)?.memory_bytes.map(Bytes)
        }),
        column("FREE", "free_bytes", |row| {
            gpu(row)?.free_bytes().map(Bytes)
        }),
        column("BUSY", "busy", |row| state(row)?.busy.map(Share)),
        column("JOBS", "processes", |row| {
            Some(Count(state(row)?.processes?.into()))
        }),
        column("TEMP", "celsius", |row| Some(Real(state(row)?.celsius?, 0))),
        column("GPU", "model", |row| card(row)?.model.clone().map(Text)),
        column("#", "index", |row| Some(Count(card(row)?.index?.into()))),
        column("USE", "use", |row| {
            Some(Text(CardState::of(row.node, gpu(row)?).as_str().into()))
        }),
        column("GFLOP/S", "flops", |row| speed(row, "flops")),
        column("GB/S", "triad", |row| speed(row, "triad")),
        column("", "holders", |row| processes(state(row)?).map(Text)),
        column("", "claim", |row| {
            claims::of_gpu(row.node, gpu(row)?).map(Text)
        }),
    ],
    table_order: &[
        "index",
        "use",
        "memory_bytes",
        "free_bytes",
        "busy",
        "celsius",
        "flops",
        "triad",
        "model",
    ],
    items: card_indices,
    remark,
    ends_in_text: true,
    is_shown_whole: true,
    needs_processes: false,
};

fn card_indices(node: &Node) -> Vec<usize> {
    (0..node.gpu_uses().len()).collect()
}

fn gpu(row: Row<'_>) -> Option<GpuUse<'_>> {
    row.node.gpu_uses().nth(row.item?)
}

fn card(row: Row<'_>) -> Option<&GpuCapability> {
    row.capability()?.gpus.get(row.item?)
}

fn state(row: Row<'_>) -> Option<&GpuAvailability> {
    gpu(row)?.state
}

fn speed(row: Row<'_>, benchmark: &str) -> Option<Cell> {
    Some(Real(card(row)?.benchmark(benchmark)?, 0))
}

/// Who uses and who has claimed the row's card, and what is wrong with it or with the reading of the
/// cards.
fn remark(row: Row<'_>) -> Option<String> {
    let availability = row.availability()?;
    let capability = row.capability()?;
    let mut remarks = Vec::new();

    // What concerns all cards of a node is said once, in its first row.
    if let None | Some(0) = row.item {
        let gaps = || {
            availability
                .unavailable
                .iter()
                .chain(&capability.unavailable)
        };
        let of_reading = gaps().find(|gap| gap.is_of_gpus());
        let of_measuring = gaps().find(|gap| gap.is_of_a_gpus_benchmark());
        remarks.extend(of_reading.or(of_measuring).map(ToString::to_string));
    }
    if let Some(gpu) = gpu(row) {
        remarks.extend(gpu.state.and_then(processes));
        remarks.extend(claims::of_gpu(row.node, gpu));
        remarks.extend(CardState::troubles(gpu));
    }
    (!remarks.is_empty()).then(|| remarks.join("; "))
}

/// A text such as `ana: python 4711 (18.6 GiB, 1h30m)`.
fn processes(state: &GpuAvailability) -> Option<String> {
    let listed = state.holders.iter().take(MAX_PROCESSES);
    let mut texts: Vec<_> = listed.map(process).collect();
    // A node of the first release counts its processes, and lists none.
    match (state.processes.unwrap_or(0) as usize).saturating_sub(texts.len()) {
        0 => {}
        1 if texts.is_empty() => texts.push("1 process".into()),
        unlisted if texts.is_empty() => texts.push(format!("{unlisted} processes")),
        unlisted => texts.push(format!("and {unlisted} more")),
    }
    (!texts.is_empty()).then(|| texts.join(", "))
}

fn process(holder: &GpuHolder) -> String {
    let mut text = String::new();
    if let Some(user) = &holder.user {
        text += &format!("{}: ", excerpt(user, MAX_NAME_CHARS));
    }
    text += &excerpt(
        holder.name.as_deref().unwrap_or("a process"),
        MAX_NAME_CHARS,
    );
    if let Some(pid) = holder.pid {
        text += &format!(" {pid}");
    }
    let age = holder.age_s.map(|seconds| Seconds(seconds as u64));
    let amounts = holder.memory_bytes.map(Bytes).into_iter().chain(age);
    let amounts: Vec<_> = amounts.map(|cell| cell.for_people()).collect();
    if !amounts.is_empty() {
        text += &format!(" ({})", amounts.join(", "));
    }
    text
}
