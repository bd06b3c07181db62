//! The view with which `top` opens: a bar each for cores, memory and GPUs.

use rollcall_client::model::NodeState;

use super::Cell::{self, Bar};
use super::{Subject, View, column};

pub(super) const BARS: View = View {
    ends_in_text: false,
    remark: |_| None,
    ..View::of_nodes(
        "overview",
        &[
            column("CORES FREE", "free_cores", |row| {
                bar(
                    row,
                    row.node.free_cores()?,
                    row.all()?.usable_cores()?.into(),
                    1.0,
                    "",
                )
            }),
            column("MEMORY FREE", "free_bytes", |row| {
                let all = row.all()?.usable_bytes()?;
                let (unit, name) = if all >> 30 > 0 {
                    (1 << 30, "G")
                } else {
                    (1 << 20, "M")
                };
                bar(
                    row,
                    row.node.free_bytes()? as f64,
                    all as f64,
                    unit.into(),
                    name,
                )
            }),
            column("GPUS FREE", "free_gpus", |row| {
                let (all, free) = Some(row.node.gpu_counts()).filter(|(all, _)| *all > 0)?;
                bar(row, free as f64, all as f64, 1.0, "")
            }),
        ],
    )
};

/// What is not up has nothing free, whatever it last said.
fn bar(row: Subject<'_>, free: f64, all: f64, unit: f64, name: &str) -> Option<Cell> {
    let free = free.min(all);
    (row.node.state == NodeState::Up).then(|| {
        Bar(
            free,
            all,
            format!("{:.0}/{:.0}{name}", free / unit, all / unit),
        )
    })
}
