//! The view with a row for each GPU.

use rollcall_client::model::{GpuAvailability, GpuCapability};

use super::Cell::{Bytes, Count, Real, Share, Text};
use super::{Subject, View, column};

pub(super) const GPU: View = View {
    items: |node| {
        (0..node
            .capability
            .as_ref()
            .map_or(0, |capability| capability.gpus.len()))
            .collect()
    },
    remark,
    ..View::of_nodes(
        "gpu",
        &[
            column("", "uuid", |row| card(row)?.uuid.clone().map(Text)),
            column("MEMORY", "memory_bytes", |row| {
                card(row)?.memory_bytes.map(Bytes)
            }),
            column("FREE", "free_bytes", |row| {
                state(row)?.free_bytes.map(Bytes)
            }),
            column("BUSY", "busy", |row| state(row)?.busy.map(Share)),
            column("JOBS", "processes", |row| {
                Some(Count(state(row)?.processes?.into()))
            }),
            column("TEMP", "celsius", |row| Some(Real(state(row)?.celsius?, 0))),
            column("GPU", "model", |row| card(row)?.model.clone().map(Text)),
        ],
    )
};

fn card(row: Subject<'_>) -> Option<&GpuCapability> {
    row.all()?.gpus.get(row.item?)
}

fn state(row: Subject<'_>) -> Option<&GpuAvailability> {
    let uuid = &card(row)?.uuid;
    row.free()?.gpus.iter().find(|gpu| gpu.uuid == *uuid)
}

fn remark(row: Subject<'_>) -> Option<String> {
    let gaps = row
        .free()?
        .unavailable
        .iter()
        .chain(&row.all()?.unavailable);
    let gap = gaps
        .filter(|_| row.item.is_none_or(|item| item == 0))
        .find(|gap| gap.is_of_gpus());
    let throttled = state(row)
        .filter(|gpu| gpu.throttled == Some(true))
        .map(|_| "throttled".into());
    let errors = state(row)
        .and_then(|gpu| gpu.errors)
        .filter(|count| *count > 0)
        .map(|count| format!("uncorrected memory errors: {count}"));
    [gap.map(ToString::to_string), throttled, errors]
        .into_iter()
        .flatten()
        .reduce(|all, one| format!("{all}; {one}"))
}
