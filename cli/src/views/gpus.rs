//! The view with a row for each GPU.

use rollcall_client::model::{GpuAvailability, GpuCapability, Node};

use super::cell::Cell::{Bytes, Count, Real, Share, Text};
use super::claims;
use super::view::{Row, View, column};

pub(super) const GPU: View = View {
    name: "gpu",
    columns: &[
        column("", "uuid", |row| card(row)?.uuid.clone().map(Text)),
        column("MEMORY", "memory_bytes", |row| {
            card(row)?.memory_bytes.map(Bytes)
        }),
        column("FREE", "free_bytes", |row| {
            usage(row)?.free_bytes.map(Bytes)
        }),
        column("BUSY", "busy", |row| usage(row)?.busy.map(Share)),
        column("JOBS", "processes", |row| {
            Some(Count(usage(row)?.processes?.into()))
        }),
        column("TEMP", "celsius", |row| Some(Real(usage(row)?.celsius?, 0))),
        column("GPU", "model", |row| card(row)?.model.clone().map(Text)),
    ],
    items: card_indices,
    remark,
    ends_in_text: true,
    needs_processes: false,
};

fn card_indices(node: &Node) -> Vec<usize> {
    match &node.capability {
        Some(capability) => (0..capability.gpus.len()).collect(),
        None => Vec::new(),
    }
}

fn card(row: Row<'_>) -> Option<&GpuCapability> {
    row.capability()?.gpus.get(row.item?)
}

/// How the row's card is used now.
fn usage(row: Row<'_>) -> Option<&GpuAvailability> {
    let uuid = &card(row)?.uuid;
    let cards = &row.availability()?.gpus;
    cards.iter().find(|gpu| gpu.uuid == *uuid)
}

/// Who has claimed the row's card, and what is wrong with it or with the reading of the cards.
fn remark(row: Row<'_>) -> Option<String> {
    let availability = row.availability()?;
    let capability = row.capability()?;
    let mut remarks = Vec::new();

    // What concerns all cards of a node is said once, in its first row.
    if let None | Some(0) = row.item {
        let mut gaps = availability
            .unavailable
            .iter()
            .chain(&capability.unavailable);
        if let Some(gap) = gaps.find(|gap| gap.is_of_gpus()) {
            remarks.push(gap.to_string());
        }
    }
    if let Some(uuid) = card(row).and_then(|card| card.uuid.as_deref()) {
        remarks.extend(claims::of_gpu(row.node, uuid));
    }
    if let Some(gpu) = usage(row) {
        if gpu.throttled == Some(true) {
            remarks.push("throttled".into());
        }
        if let Some(count @ 1..) = gpu.errors {
            remarks.push(format!("uncorrected memory errors: {count}"));
        }
    }
    (!remarks.is_empty()).then(|| remarks.join("; "))
}
