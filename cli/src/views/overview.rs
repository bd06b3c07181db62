//! The view with which `top` opens: a bar each for cores, memory and GPUs.

use rollcall_client::model::NodeState;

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
    let total = row.capability()?.usable_cores()?;
    bar(row, row.node.free_cores()?, total.into(), PIECES)
}

fn free_memory(row: Row<'_>) -> Option<Cell> {
    let total = row.capability()?.usable_bytes()?;
    let unit = if total >= GIB.size.into() { GIB } else { MIB };
    bar(row, row.node.free_bytes()? as f64, total as f64, unit)
}

fn free_gpus(row: Row<'_>) -> Option<Cell> {
    let (total, free) = row.node.gpu_counts();
    if total == 0 {
        return None;
    }
    bar(row, free as f64, total as f64, PIECES)
}

fn bar(row: Row<'_>, free: f64, total: f64, unit: Unit) -> Option<Cell> {
    // A node that is not up has nothing free, whatever it last said.
    if row.node.state != NodeState::Up {
        return None;
    }
    let free = free.min(total);
    let size = f64::from(unit.size);
    let label = format!("{:.0}/{:.0}{}", free / size, total / size, unit.suffix);
    Some(Cell::Bar { free, total, label })
}
