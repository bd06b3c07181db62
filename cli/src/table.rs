//! The table of nodes: a row for each that answered, a folded row for those that failed alike, and totals.

use std::collections::BTreeMap;
use std::fmt::Write;

use rollcall_client::Bytes;
use rollcall_client::model::{Cluster, NodeState};
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::{counted, excerpt};
use unicode_width::UnicodeWidthStr;

use crate::terminal::{BOLD, clip, state_style, wrap};
use crate::views::{Column, Subject, View};

const GAP: &str = "  ";
/// A reason that would get less than this beside its row goes below it.
const LEAST_NOTE_WIDTH: usize = 30;

struct Row {
    name: String,
    state: NodeState,
    /// Empty for nodes that did not answer.
    cells: Vec<String>,
    /// The last column, if that is text. It gets the room that is left.
    tail: Option<String>,
    reason: Option<String>,
}

fn rows(
    view: &View,
    subjects: &[Subject<'_>],
    columns: &[&Column],
    tail: Option<&Column>,
) -> Vec<Row> {
    let (absent, present): (Vec<Subject<'_>>, Vec<_>) = subjects
        .iter()
        .partition(|row| row.node.state != NodeState::Up && row.node.availability.is_none());
    let present = present.into_iter().map(|row| {
        let text = |column: &Column| (column.cell)(row).map(|cell| cell.for_people());
        Row {
            name: row.node.name.clone(),
            state: row.node.state,
            cells: columns
                .iter()
                .map(|column| clip(text(column).as_deref().unwrap_or("-"), 12))
                .collect(),
            tail: tail.and_then(text),
            reason: row
                .node
                .reason
                .clone()
                .or_else(|| (view.remark)(row).map(|remark| excerpt(&remark, 300))),
        }
    });
    let absent = fold_by(
        absent
            .into_iter()
            .map(|row| (&*row.node.name, (row.node.state, &row.node.reason))),
    );
    let absent = absent.into_iter().map(|(name, (state, reason))| Row {
        name,
        state,
        cells: Vec::new(),
        tail: None,
        reason: reason.clone(),
    });
    present.chain(absent).collect()
}

pub fn render(
    cluster: &Cluster,
    view: &View,
    subjects: &[Subject<'_>],
    width: usize,
) -> Result<String, std::fmt::Error> {
    let mut columns: Vec<_> = view
        .columns
        .iter()
        .filter(|column| !column.title.is_empty())
        .collect();
    let tail = columns.pop_if(|_| view.ends_in_text);
    let rows = rows(view, subjects, &columns, tail);
    let widest =
        |title: &str, of: &dyn Fn(&Row) -> usize| rows.iter().map(of).fold(title.len(), usize::max);
    let state_width = widest("STATE", &|row| row.state.as_str().len());
    let cell_width = |(place, column): (usize, &&Column)| {
        widest(column.title, &|row| {
            row.cells.get(place).map_or(0, |cell| cell.width())
        })
    };
    let cell_widths: Vec<usize> = columns.iter().enumerate().map(cell_width).collect();
    let after_name = cell_widths
        .iter()
        .chain([&state_width])
        .map(|width| GAP.len() + width)
        .sum::<usize>();
    // A name that would crowd out the rest gets lines of its own.
    let name_room = |row: &Row| {
        width.saturating_sub(if row.cells.is_empty() {
            2 * GAP.len() + state_width + 45
        } else {
            after_name
        })
    };
    let name_width = widest("NODE", &|row| {
        Some(row.name.width())
            .filter(|own| *own <= name_room(row))
            .unwrap_or(0)
    });
    let name_width = name_width
        .min(width.saturating_sub(after_name))
        .max("NODE".len());
    let tail_width = width.saturating_sub(name_width + after_name + GAP.len());
    let cells = |cells: &mut dyn Iterator<Item = &str>| -> String {
        cells
            .zip(&cell_widths)
            .map(|(cell, width)| format!("{GAP}{cell:>width$}"))
            .collect()
    };

    let mut out = String::new();
    let titles = cells(&mut columns.iter().map(|column| column.title));
    let tail = tail.filter(|_| tail_width >= 8 && rows.iter().any(|row| row.tail.is_some()));
    let last_title = tail
        .map(|column| format!("{GAP}{}", clip(column.title, tail_width)))
        .unwrap_or_default();
    writeln!(
        out,
        "{BOLD}{:name_width$}{GAP}{:state_width$}{titles}{last_title}{BOLD:#}",
        "NODE", "STATE"
    )?;
    for row in &rows {
        let mut name = clip(&row.name, usize::MAX);
        if name.width() > name_width {
            wrap(&std::mem::take(&mut name), width)
                .iter()
                .try_for_each(|line| writeln!(out, "{line}"))?;
        }
        let (style, numbers) = (
            state_style(row.state),
            cells(&mut row.cells.iter().map(String::as_str)),
        );
        write!(
            out,
            "{name:name_width$}{GAP}{style}{:state_width$}{style:#}{numbers}",
            row.state
        )?;
        if let Some(text) = tail.and(row.tail.as_ref()) {
            write!(out, "{GAP}{}", clip(text, tail_width))?;
        }
        let beside = name_width + state_width + 2 * GAP.len();
        let is_beside = row.cells.is_empty() && beside + LEAST_NOTE_WIDTH <= width;
        let indent = if is_beside { beside } else { GAP.len() };
        for (number, line) in wrap(row.reason.as_deref().unwrap_or_default(), width - indent)
            .iter()
            .enumerate()
        {
            if is_beside && number == 0 {
                write!(out, "{GAP}{line}")?
            } else {
                write!(out, "\n{:indent$}{line}", "")?
            }
        }
        out.push('\n');
    }
    wrap(&totals(cluster), width)
        .iter()
        .try_for_each(|line| writeln!(out, "{BOLD}{line}{BOLD:#}"))?;
    Ok(out)
}

/// Only what is `up` counts as free.
pub fn totals(cluster: &Cluster) -> String {
    let mut states = BTreeMap::<NodeState, usize>::new();
    cluster
        .nodes
        .iter()
        .for_each(|node| *states.entry(node.state).or_default() += 1);
    let states: Vec<_> = states
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    let up = || {
        let up = cluster
            .nodes
            .iter()
            .filter(|node| node.state == NodeState::Up);
        up.filter_map(|node| node.availability.as_ref().zip(node.capability.as_ref()))
    };
    let cores =
        up().filter_map(|(free, all)| free.free_cores().zip(all.usable_cores().map(u64::from)));
    let cores = cores
        .map(|(free, all)| (free.min(all as f64), all))
        .reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1));
    let memory = up().filter_map(|(free, all)| free.available_bytes().zip(all.usable_bytes()));
    let memory = memory
        .map(|(free, all)| (free.min(all), all))
        .reduce(|sum, one| (sum.0.saturating_add(one.0), sum.1.saturating_add(one.1)));
    let gpus = up().map(|(free, all)| {
        (
            free.gpus
                .iter()
                .filter(|gpu| gpu.processes == Some(0))
                .count(),
            all.gpus.len(),
        )
    });
    let gpus = gpus.fold((0, 0), |sum, (free, all)| {
        (sum.0 + free.min(all), sum.1 + all)
    });
    let free = [
        cores.map(|(free, all)| format!("{free:.1} of {}", counted(all, "core"))),
        memory.map(|(free, all)| format!("{} of {}", Bytes(free), Bytes(all))),
        Some(gpus)
            .filter(|(_, all)| *all > 0)
            .map(|(free, all)| format!("{free} of {}", counted(all as u64, "GPU"))),
    ];
    let free = free
        .into_iter()
        .flatten()
        .reduce(|all, one| format!("{all}, {one}"));
    let free = free
        .map(|free| format!("; free: {free}"))
        .unwrap_or_default();
    format!(
        "{}: {}{free}",
        counted(cluster.nodes.len() as u64, "node"),
        states.join(", ")
    )
}
