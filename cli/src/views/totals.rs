//! The summary of a cluster, in words.

use rollcall_client::Bytes;
use rollcall_client::overview::{Amount, Totals};
use rollcall_support::text::counted;

/// A text such as `12 nodes: 11 up, 1 down`.
pub fn states(totals: &Totals) -> String {
    let counts: Vec<_> = totals
        .states
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    let nodes = counted(totals.nodes as u64, "node");
    format!("{nodes}: {}", counts.join(", "))
}

/// A text such as `free: 7.5 of 8 cores, 12 GiB of 16 GiB`, if any of that is known.
pub fn free(totals: &Totals) -> Option<String> {
    let room = &totals.room;
    let mut parts = Vec::new();
    if let Some(Amount { free, total }) = room.cores {
        parts.push(format!("{free:.1} of {}", counted(total as u64, "core")));
    }
    if let Some(Amount { free, total }) = room.bytes {
        parts.push(format!("{} of {}", Bytes(free as u64), Bytes(total as u64)));
    }
    if let Some(Amount { free, total }) = room.gpus {
        parts.push(format!("{free} of {}", counted(total as u64, "GPU")));
    }
    if room.unknown_gpus > 0 {
        let gpus = counted(room.unknown_gpus as u64, "GPU");
        parts.push(format!("{gpus} unknown"));
    }
    if room.nodes_with_unlisted_gpus > 0 {
        let nodes = counted(room.nodes_with_unlisted_gpus as u64, "node");
        parts.push(format!("the GPUs of {nodes} unknown"));
    }
    (!parts.is_empty()).then(|| format!("free: {}", parts.join(", ")))
}
