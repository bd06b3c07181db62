//! The table of `status`: a line for each row of the nodes that answered, one line for all nodes
//! that failed alike, and the totals.

use rollcall_client::model::{Cluster, NodeState};
use rollcall_client::overview::Totals;
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::{excerpt, printable};
use unicode_width::UnicodeWidthStr;

use super::totals;
use super::view::{Column, NAME, Row, STATE, View};
use crate::terminal::{BOLD, clip, state_style, wrap};

const GAP: &str = "  ";
const MAX_FIGURE_WIDTH: usize = 12;
/// A column of text that would get less than this is left out.
const LEAST_TEXT_WIDTH: usize = 8;
/// A note that would get less than this beside its node goes below it.
const LEAST_NOTE_WIDTH: usize = 30;
/// The names of nodes that failed alike do not widen their column into this much room for the note.
const WANTED_NOTE_WIDTH: usize = 45;

/// What the table says of one row, or of all nodes that failed alike.
struct Entry {
    name: String,
    state: NodeState,
    /// The right-aligned cells. Nodes that did not answer have none.
    figures: Vec<String>,
    /// The last cell, in a view that ends in text.
    text: Option<String>,
    /// The node's reason, or the view's remark.
    note: Option<String>,
}

/// The width of the table and of each of its columns.
struct Widths {
    table: usize,
    name: usize,
    state: usize,
    figures: Vec<usize>,
    /// `None` if the table has no column of text.
    text: Option<usize>,
}

/// The table of `rows`, with styles, fitted to `width` columns.
pub fn render(cluster: &Cluster, view: &View, rows: &[Row<'_>], width: usize) -> String {
    let mut figure_columns: Vec<_> = view.titled_columns().collect();
    let text_column = figure_columns.pop_if(|_| view.ends_in_text);
    let mut entries = entries(view, rows, &figure_columns, text_column);
    let mut widths = Widths::fit(&entries, &figure_columns, width);
    let is_clipped = |text: &String| text.width() > widths.text.unwrap_or(0);
    if view.is_shown_whole
        && entries
            .iter()
            .filter_map(|entry| entry.text.as_ref())
            .any(is_clipped)
    {
        widths.text = None;
        for entry in &mut entries {
            entry.move_text_to_note();
        }
    }

    let mut table = heading(&figure_columns, text_column, &widths);
    for entry in &entries {
        entry.write(&mut table, &widths);
    }
    let totals = Totals::of(cluster);
    let summary = match totals::free(&totals) {
        Some(free) => format!("{}; {free}", totals::states(&totals)),
        None => totals::states(&totals),
    };
    for line in wrap(&summary, width) {
        table += &format!("{BOLD}{line}{BOLD:#}\n");
    }
    table
}

/// The entries of the nodes that answered, and then those of the others, folded by their reasons.
fn entries(
    view: &View,
    rows: &[Row<'_>],
    figure_columns: &[&Column],
    text_column: Option<&Column>,
) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut silent = Vec::new();
    for &row in rows {
        let node = row.node;
        if node.state != NodeState::Up && node.availability.is_none() {
            silent.push((&*node.name, (node.state, &node.reason)));
            continue;
        }
        let figures = figure_columns.iter().map(|column| figure(column, row));
        let text = text_column.and_then(|column| (column.cell)(row));
        let note = match &node.reason {
            Some(reason) => Some(reason.clone()),
            None => (view.remark)(row).map(|remark| excerpt(&remark, 300)),
        };
        entries.push(Entry {
            name: node.name.clone(),
            state: node.state,
            figures: figures.collect(),
            text: text.map(|cell| cell.for_people()),
            note,
        });
    }
    for (names, (state, reason)) in fold_by(silent.into_iter()) {
        entries.push(Entry {
            name: names,
            state,
            figures: Vec::new(),
            text: None,
            note: reason.clone(),
        });
    }
    entries
}

fn figure(column: &Column, row: Row<'_>) -> String {
    match (column.cell)(row) {
        Some(cell) => clip(&cell.for_people(), MAX_FIGURE_WIDTH),
        None => "-".into(),
    }
}

fn heading(figure_columns: &[&Column], text_column: Option<&Column>, widths: &Widths) -> String {
    let mut line = format!("{:1$}", NAME.title, widths.name);
    line += &format!("{GAP}{:1$}", STATE.title, widths.state);
    for (column, width) in figure_columns.iter().zip(&widths.figures) {
        line += &format!("{GAP}{:>width$}", column.title);
    }
    if let Some((column, width)) = text_column.zip(widths.text) {
        line += &format!("{GAP}{}", clip(column.title, width));
    }
    format!("{BOLD}{line}{BOLD:#}\n")
}

impl Widths {
    /// Gives the state and the figures what they need, the names what they can have, and the text
    /// what is left.
    fn fit(entries: &[Entry], figure_columns: &[&Column], table: usize) -> Self {
        let mut state = STATE.title.len();
        let mut figures: Vec<_> = figure_columns
            .iter()
            .map(|column| column.title.len())
            .collect();
        for entry in entries {
            state = state.max(entry.state.as_str().len());
            for (width, figure) in figures.iter_mut().zip(&entry.figures) {
                *width = figure.width().max(*width);
            }
        }
        let all_figures: usize = figures.iter().map(|width| GAP.len() + width).sum();
        let after_name = GAP.len() + state + all_figures;

        // A name that would crowd out the rest does not count here. It gets lines of its own.
        let room_beside_figures = table.saturating_sub(after_name);
        let room_beside_note = table.saturating_sub(2 * GAP.len() + state + WANTED_NOTE_WIDTH);
        let mut name = 0;
        for entry in entries {
            let room = if entry.figures.is_empty() {
                room_beside_note
            } else {
                room_beside_figures
            };
            if entry.name.width() <= room {
                name = name.max(entry.name.width());
            }
        }
        let name = name.min(room_beside_figures).max(NAME.title.len());

        let left = table.saturating_sub(name + after_name + GAP.len());
        let has_text = entries.iter().any(|entry| entry.text.is_some());
        let text = (has_text && left >= LEAST_TEXT_WIDTH).then_some(left);
        Self {
            table,
            name,
            state,
            figures,
            text,
        }
    }
}

impl Entry {
    fn move_text_to_note(&mut self) {
        self.note = match (self.text.take(), self.note.take()) {
            (Some(text), Some(note)) => Some(format!("{text}; {note}")),
            (text, note) => text.or(note),
        };
    }

    fn write(&self, out: &mut String, widths: &Widths) {
        let mut name = printable(&self.name);
        if name.width() > widths.name {
            for line in wrap(&name, widths.table) {
                *out += &format!("{line}\n");
            }
            name = "".into();
        }
        let style = state_style(self.state);
        *out += &format!("{name:0$}", widths.name);
        *out += &format!("{GAP}{style}{:1$}{style:#}", self.state, widths.state);
        for (figure, width) in self.figures.iter().zip(&widths.figures) {
            *out += &format!("{GAP}{figure:>width$}");
        }
        if let Some((text, width)) = self.text.as_ref().zip(widths.text) {
            *out += &format!("{GAP}{}", clip(text, width));
        }
        if let Some(note) = &self.note {
            self.write_note(out, note, widths);
        }
        out.push('\n');
    }

    /// Writes the note in the place of the figures if there are none, and else below the line.
    fn write_note(&self, out: &mut String, note: &str, widths: &Widths) {
        let after_state = widths.name + widths.state + 2 * GAP.len();
        let is_beside = self.figures.is_empty() && after_state + LEAST_NOTE_WIDTH <= widths.table;
        let indent = if is_beside { after_state } else { GAP.len() };
        for (index, line) in wrap(note, widths.table - indent).iter().enumerate() {
            if is_beside && index == 0 {
                *out += &format!("{GAP}{line}");
            } else {
                *out += &format!("\n{:indent$}{line}", "");
            }
        }
    }
}
