//! The views with a row for each node.

use rollcall_client::model::{Link, Scratch};
use rollcall_schemas::IdSet;

use super::cell::Cell::{self, Bytes, BytesPerSecond, Count, Real, Share, Text};
use super::claims;
use super::view::{Column, Row, View, column};

pub(super) const CORES: Column = column("CORES", "usable_cores", |row| {
    Some(Count(row.capability()?.usable_cores()?.into()))
});
pub(super) const FREE_CORES: Column = column("FREE", "free_cores", |row| {
    Some(Real(row.node.free_cores()?, 1))
});
const LOAD_AVERAGE: Column = column("LOAD", "load1", |row| {
    let cpu = row.availability()?.cpu.as_ref()?;
    Some(Real(cpu.load1?, 2))
});
const USABLE_MEMORY: Column = column("MEMORY", "usable_bytes", |row| {
    row.capability()?.usable_bytes().map(Bytes)
});
pub(super) const FREE_MEMORY: Column = column("FREE", "available_bytes", |row| {
    row.node.free_bytes().map(Bytes)
});
pub(super) const CPU_MODEL: Column = column("CPU", "model", |row| {
    let cpu = row.capability()?.cpu.as_ref()?;
    cpu.model.clone().map(Text)
});

pub(super) const SUMMARY: View = of_nodes(
    "summary",
    &[
        CORES,
        FREE_CORES,
        LOAD_AVERAGE,
        USABLE_MEMORY,
        FREE_MEMORY,
        CPU_MODEL,
    ],
);

pub(super) const LOAD: View = of_nodes(
    "load",
    &[
        CORES,
        FREE_CORES,
        LOAD_AVERAGE,
        column("WAIT", "pressure", |row| {
            let cpu = row.availability()?.cpu.as_ref()?;
            cpu.pressure.map(Share)
        }),
        column("STEAL", "stolen", |row| {
            let cpu = row.availability()?.cpu.as_ref()?;
            cpu.stolen.map(Share)
        }),
        column("TEMP", "celsius", |row| {
            let thermal = row.availability()?.thermal.as_ref()?;
            Some(Real(thermal.celsius?, 0))
        }),
        column("FREE CORES", "free_core_ids", free_core_ids),
    ],
);

pub(super) const MEMORY: View = View {
    ends_in_text: false,
    is_shown_whole: false,
    ..of_nodes(
        "memory",
        &[
            USABLE_MEMORY,
            FREE_MEMORY,
            column("SWAPPED", "swap_used_bytes", used_swap),
            column("SWAP IN", "swap_in_bytes_per_s", |row| {
                let memory = row.availability()?.memory.as_ref()?;
                memory.swap_in_bytes_per_s.map(BytesPerSecond)
            }),
            column("SWAP OUT", "swap_out_bytes_per_s", |row| {
                let memory = row.availability()?.memory.as_ref()?;
                memory.swap_out_bytes_per_s.map(BytesPerSecond)
            }),
            column("WAIT", "pressure", |row| {
                let memory = row.availability()?.memory.as_ref()?;
                memory.pressure.map(Share)
            }),
        ],
    )
};

pub(super) const NET: View = of_nodes(
    "net",
    &[
        column("IN", "rx_bytes_per_s", |row| {
            let network = row.availability()?.network.as_ref()?;
            network.rx_bytes_per_s.map(BytesPerSecond)
        }),
        column("OUT", "tx_bytes_per_s", |row| {
            let network = row.availability()?.network.as_ref()?;
            network.tx_bytes_per_s.map(BytesPerSecond)
        }),
        column("ERRORS/S", "errors_per_s", |row| {
            let network = row.availability()?.network.as_ref()?;
            Some(Real(network.errors_per_s?, 1))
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
    ..of_nodes(
        "disk",
        &[
            column("READ", "read_bytes_per_s", |row| {
                let storage = row.availability()?.storage.as_ref()?;
                storage.read_bytes_per_s.map(BytesPerSecond)
            }),
            column("WRITE", "write_bytes_per_s", |row| {
                let storage = row.availability()?.storage.as_ref()?;
                storage.write_bytes_per_s.map(BytesPerSecond)
            }),
            column("BUSY", "busy", |row| {
                let storage = row.availability()?.storage.as_ref()?;
                storage.busy.map(Share)
            }),
            column("WAIT", "pressure", |row| {
                let storage = row.availability()?.storage.as_ref()?;
                storage.pressure.map(Share)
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

/// A view with one row for each node, whose last column is text.
pub(super) const fn of_nodes(name: &'static str, columns: &'static [Column]) -> View {
    View {
        name,
        columns,
        table_order: &[],
        items: |_| Vec::new(),
        remark: hidden_obstacle,
        ends_in_text: true,
        is_shown_whole: false,
        needs_processes: false,
    }
}

/// The cores that are idle, and that no claim was given.
fn free_core_ids(row: Row<'_>) -> Option<Cell> {
    let idle = row.availability()?.cpu.as_ref()?.free_core_ids.as_ref()?;
    let claimed = row.node.claimed.as_ref();
    let Some(claimed) = claimed.and_then(|claimed| claimed.core_ids.as_ref()) else {
        return Some(Text(idle.to_string()));
    };
    let free: IdSet = idle.iter().filter(|id| !claimed.contains(*id)).collect();
    Some(Text(free.to_string()))
}

fn used_swap(row: Row<'_>) -> Option<Cell> {
    let total = row.capability()?.memory.as_ref()?.swap_bytes?;
    let free = row.availability()?.memory.as_ref()?.swap_free_bytes?;
    Some(Bytes(total.saturating_sub(free)))
}

/// The fastest link that works. Some drivers call a working link `unknown`.
fn fastest_link(row: Row<'_>) -> Option<&Link> {
    row.capability()?
        .links
        .iter()
        .filter(|link| matches!(link.state.as_deref(), Some("up" | "active" | "unknown")))
        .max_by_key(|link| link.speed_mbit)
}

fn roomiest_scratch(row: Row<'_>) -> Option<&Scratch> {
    let directories = &row.availability()?.scratch;
    directories.iter().max_by_key(|scratch| scratch.free_bytes)
}

fn hung_mounts(row: Row<'_>) -> Option<String> {
    let mounts = row.availability()?.hung_mounts.iter();
    let paths: Vec<_> = mounts.filter_map(|mount| mount.path.as_deref()).collect();
    (!paths.is_empty()).then(|| format!("not responding: {}", paths.join(", ")))
}

/// What keeps jobs off a node that looks idle: claims, and a figure that could not be read.
fn hidden_obstacle(row: Row<'_>) -> Option<String> {
    match (claims::of_node(row.node), missing_figure(row)) {
        (Some(claims), Some(gap)) => Some(format!("{claims}; {gap}")),
        (claims, gap) => claims.or(gap),
    }
}

fn missing_figure(row: Row<'_>) -> Option<String> {
    let availability = row.availability()?;
    let gaps = &availability.unavailable;
    if let Some(gap) = gaps.iter().find(|gap| gap.is_of_gpus()) {
        return Some(gap.to_string());
    }
    if availability.free_cores().is_none() || availability.available_bytes().is_none() {
        return gaps.first().map(ToString::to_string);
    }
    None
}
