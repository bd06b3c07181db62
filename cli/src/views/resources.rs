//! The views with a row for each node.

use rollcall_client::model::{Link, Scratch};
use rollcall_support::text::counted;

use super::Cell::{Bytes, BytesPerSecond, Count, Real, Share, Text};
use super::{Column, Subject, View, column};

const CORES: Column = column("CORES", "usable_cores", |row| {
    Some(Count(row.all()?.usable_cores()?.into()))
});
const FREE_CORES: Column = column("FREE", "free_cores", |row| {
    Some(Real(row.free()?.free_cores()?, 1))
});
const LOAD1: Column = column("LOAD", "load1", |row| {
    Some(Real(row.free()?.cpu.as_ref()?.load1?, 2))
});
const USABLE: Column = column("MEMORY", "usable_bytes", |row| {
    row.all()?.usable_bytes().map(Bytes)
});
const AVAILABLE: Column = column("FREE", "available_bytes", |row| {
    row.free()?.available_bytes().map(Bytes)
});
pub(super) const MODEL: Column = column("CPU", "model", |row| {
    row.all()?.cpu.as_ref()?.model.clone().map(Text)
});

pub(super) const SUMMARY: View = View::of_nodes(
    "summary",
    &[CORES, FREE_CORES, LOAD1, USABLE, AVAILABLE, MODEL],
);

pub(super) const LOAD: View = View::of_nodes(
    "load",
    &[
        CORES,
        FREE_CORES,
        LOAD1,
        column("WAIT", "pressure", |row| {
            row.free()?.cpu.as_ref()?.pressure.map(Share)
        }),
        column("STEAL", "stolen", |row| {
            row.free()?.cpu.as_ref()?.stolen.map(Share)
        }),
        column("TEMP", "celsius", |row| {
            Some(Real(row.free()?.thermal.as_ref()?.celsius?, 0))
        }),
        column("FREE CORES", "free_core_ids", |row| {
            Some(Text(
                row.free()?
                    .cpu
                    .as_ref()?
                    .free_core_ids
                    .as_ref()?
                    .to_string(),
            ))
        }),
    ],
);

pub(super) const MEMORY: View = View {
    ends_in_text: false,
    ..View::of_nodes(
        "memory",
        &[
            USABLE,
            AVAILABLE,
            column("SWAPPED", "swap_used_bytes", |row| {
                let (all, free) = (
                    row.all()?.memory.as_ref()?.swap_bytes?,
                    row.free()?.memory.as_ref()?.swap_free_bytes?,
                );
                Some(Bytes(all.saturating_sub(free)))
            }),
            column("SWAP IN", "swap_in_bytes_per_s", |row| {
                row.free()?
                    .memory
                    .as_ref()?
                    .swap_in_bytes_per_s
                    .map(BytesPerSecond)
            }),
            column("SWAP OUT", "swap_out_bytes_per_s", |row| {
                row.free()?
                    .memory
                    .as_ref()?
                    .swap_out_bytes_per_s
                    .map(BytesPerSecond)
            }),
            column("WAIT", "pressure", |row| {
                row.free()?.memory.as_ref()?.pressure.map(Share)
            }),
        ],
    )
};

pub(super) const NET: View = View::of_nodes(
    "net",
    &[
        column("IN", "rx_bytes_per_s", |row| {
            row.free()?
                .network
                .as_ref()?
                .rx_bytes_per_s
                .map(BytesPerSecond)
        }),
        column("OUT", "tx_bytes_per_s", |row| {
            row.free()?
                .network
                .as_ref()?
                .tx_bytes_per_s
                .map(BytesPerSecond)
        }),
        column("ERRORS/S", "errors_per_s", |row| {
            Some(Real(row.free()?.network.as_ref()?.errors_per_s?, 1))
        }),
        column("MBIT/S", "speed_mbit", |row| {
            fastest_link(row)?.speed_mbit.map(Count)
        }),
        column("FASTEST LINK", "link", |row| {
            fastest_link(row)?.name.clone().map(Text)
        }),
    ],
);

pub(super) const DISK: View = View {
    remark: hung_mounts,
    ..View::of_nodes(
        "disk",
        &[
            column("READ", "read_bytes_per_s", |row| {
                row.free()?
                    .storage
                    .as_ref()?
                    .read_bytes_per_s
                    .map(BytesPerSecond)
            }),
            column("WRITE", "write_bytes_per_s", |row| {
                row.free()?
                    .storage
                    .as_ref()?
                    .write_bytes_per_s
                    .map(BytesPerSecond)
            }),
            column("BUSY", "busy", |row| {
                row.free()?.storage.as_ref()?.busy.map(Share)
            }),
            column("WAIT", "pressure", |row| {
                row.free()?.storage.as_ref()?.pressure.map(Share)
            }),
            column("FREE", "scratch_free_bytes", |row| {
                roomiest_scratch(row)?.free_bytes.map(Bytes)
            }),
            column("SCRATCH", "scratch", |row| {
                roomiest_scratch(row)?.path.clone().map(Text)
            }),
        ],
    )
};

fn fastest_link(row: Subject<'_>) -> Option<&Link> {
    let working = row
        .all()?
        .links
        .iter()
        .filter(|link| matches!(link.state.as_deref(), Some("up" | "active" | "unknown")));
    working.max_by_key(|link| link.speed_mbit)
}

fn roomiest_scratch(row: Subject<'_>) -> Option<&Scratch> {
    row.free()?
        .scratch
        .iter()
        .max_by_key(|scratch| scratch.free_bytes)
}

fn hung_mounts(row: Subject<'_>) -> Option<String> {
    let paths: Vec<_> = row
        .free()?
        .hung_mounts
        .iter()
        .filter_map(|mount| mount.path.as_deref())
        .collect();
    (!paths.is_empty()).then(|| format!("not responding: {}", paths.join(", ")))
}

/// A node that looks free and yet is not mapped needs a word.
pub(super) fn missing_figure(row: Subject<'_>) -> Option<String> {
    if let Some(claimed) = &row.node.claimed {
        let gpus = claimed
            .gpus
            .as_ref()
            .map(|gpus| format!(", {}", counted(gpus.iter().count() as u64, "GPU")));
        return Some(format!(
            "claimed: {}{}",
            counted(claimed.cores?.into(), "core"),
            gpus.unwrap_or_default()
        ));
    }
    if let Some(gap) = row.free()?.unavailable.iter().find(|gap| gap.is_of_gpus()) {
        return Some(gap.to_string());
    }
    let free = row
        .free()
        .filter(|free| free.free_cores().is_none() || free.available_bytes().is_none())?;
    free.unavailable.first().map(ToString::to_string)
}
