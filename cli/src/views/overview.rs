//! The view with which `top` opens: a bar each for cores, memory and GPUs.

use rollcall_client::overview::{Amount, Room};

use super::cell::Cell;
use super::view::{Row, View, column};

pub(super) const OVERVIEW: View = View {
    name: "overview",
    columns: &[
        column("CORES FREE", "free_cores", free_cores),
        column("MEMORY FREE", "free_bytes", free_memory),
        column("GPUS FREE", "free_gpus", free_gpus),
    ],
    table_order: &[],
    items: |_| Vec::new(),
    remark: |_| None,
    ends_in_text: false,
    is_shown_whole: false,
    needs_processes: false,
};

/// The unit in which a bar's label counts.
struct Unit {
    size: u32,
    suffix: &'static str,
}

const PIECES: Unit = Unit {
    size: 1,
    suffix: "",
};
const MIB: Unit = Unit {
    size: 1 << 20,
    suffix: "M",
};
const GIB: Unit = Unit {
    size: 1 << 30,
    suffix: "G",
};

fn free_cores(row: Row<'_>) -> Option<Cell> {
    Some(bar(Room::of(row.node).cores?, PIECES))
}

fn free_memory(row: Row<'_>) -> Option<Cell> {
    let bytes = Room::of(row.node).bytes?;
    let unit = if bytes.total >= GIB.size.into() {
        GIB
    } else {
        MIB
    };
    Some(bar(bytes, unit))
}

fn free_gpus(row: Row<'_>) -> Option<Cell> {
    Some(bar(Room::of(row.node).gpus?, PIECES))
}

fn bar(Amount { free, total }: Amount, unit: Unit) -> Cell {
    let size = f64::from(unit.size);
    let label = format!("{:.0}/{:.0}{}", free / size, total / size, unit.suffix);
    Cell::Bar { free, total, label }
}
