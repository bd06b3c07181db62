//! Draws the rows of `top`. Only those on the screen are laid out.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use rollcall_client::model::NodeState;
use unicode_width::UnicodeWidthStr;

use super::state::State;
use crate::terminal::clip;
use crate::views::{Cell, Column, NAME, Row, STATE};

const GAP: &str = "  ";
const LEAST_NAME_WIDTH: usize = 6;
const STATE_WIDTH: usize = 7;
const MAX_FIGURE_WIDTH: usize = 12;
/// The width of the label that stands before a bar.
const BAR_LABEL_WIDTH: usize = 9;
/// The widest that a bar gets, with its label.
const MAX_BAR_WIDTH: usize = 48;
/// Figures are measured in this many rows from the top, so that scrolling does not move columns.
const MEASURED_ROWS: usize = 500;
/// On a narrower screen, a view that is shown whole has two lines for each row.
const WIDTH_FOR_ONE_LINE: usize = 150;
/// The tab whose columns are bars.
const OVERVIEW_TAB: usize = 0;

#[derive(Clone, Copy)]
enum Kind {
    /// Aligned to the left.
    Text,
    /// Aligned to the right.
    Figure,
    Bar,
}

/// A column with its place on the screen.
struct Field {
    column: &'static Column,
    width: usize,
    kind: Kind,
}

/// How the width of the screen is divided.
struct Fields {
    name: Field,
    state: Field,
    /// The view's own columns.
    cells: Vec<Field>,
    /// The width of a note, which takes the place of all cells.
    note_width: usize,
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, state: &mut State) {
    let width = usize::from(area.width);
    let has_second_lines = state.view().is_shown_whole && width < WIDTH_FOR_ONE_LINE;
    let lines_per_row = if has_second_lines { 2 } else { 1 };
    let page_rows = usize::from(area.height).saturating_sub(1) / lines_per_row;
    state.scroll_to_selection(page_rows);

    let mut fields = Fields::fit(state, width);
    let text_field = fields.cells.pop_if(|_| has_second_lines);
    let mut lines = vec![heading(state, &fields)];
    let rows = state.rows.iter().enumerate();
    for (position, index) in rows.skip(state.first_visible).take(page_rows) {
        let row = state.row(*index);
        let mut of_row = vec![row_line(state, row, &fields)];
        if let Some(field) = &text_field {
            let text = whole_text(state, field.column, row).unwrap_or_default();
            of_row.push(align_left(&format!("{GAP}{text}"), width).into());
        }
        for line in of_row {
            if position == state.selected {
                lines.push(Line::from(align_left(&line.to_string(), width)).reversed());
            } else {
                lines.push(line);
            }
        }
    }
    frame.render_widget(Paragraph::new(lines), area);
}

impl Fields {
    fn fit(state: &State, screen_width: usize) -> Self {
        let names = state.cluster.nodes.iter().map(|node| node.name.len());
        let longest_name = names.max().unwrap_or(0);
        let name_width = longest_name.min(screen_width / 4).max(LEAST_NAME_WIDTH);
        let after_state = screen_width.saturating_sub(name_width + GAP.len() + STATE_WIDTH);
        Self {
            name: Field {
                column: &NAME,
                width: name_width,
                kind: Kind::Text,
            },
            state: Field {
                column: &STATE,
                width: STATE_WIDTH,
                kind: Kind::Text,
            },
            cells: fit_cells(state, after_state),
            note_width: after_state.saturating_sub(GAP.len()),
        }
    }
}

/// Divides `width` among the view's own columns and the gaps before them.
fn fit_cells(state: &State, width: usize) -> Vec<Field> {
    let columns: Vec<_> = state.view().titled_columns().collect();
    let mut room = width.saturating_sub(GAP.len() * columns.len());
    let bar_width = (room / columns.len()).min(MAX_BAR_WIDTH);

    let mut fields = Vec::new();
    for (index, &column) in columns.iter().enumerate() {
        let is_last = index + 1 == columns.len();
        let (kind, width) = if state.tab == OVERVIEW_TAB {
            (Kind::Bar, bar_width)
        } else if is_last && state.view().ends_in_text {
            (Kind::Text, room)
        } else {
            (Kind::Figure, figure_width(state, column))
        };
        room = room.saturating_sub(width);
        fields.push(Field {
            column,
            width,
            kind,
        });
    }
    fields
}

fn figure_width(state: &State, column: &Column) -> usize {
    let rows = state.rows.iter().take(MEASURED_ROWS);
    let cells = rows.filter_map(|index| (column.cell)(state.row(*index)));
    let widest = cells.map(|cell| cell.for_people().width()).max();
    let title_with_sort_mark = column.title.len() + 1;
    widest
        .unwrap_or(0)
        .min(MAX_FIGURE_WIDTH)
        .max(title_with_sort_mark)
}

impl Field {
    fn align(&self, text: &str) -> String {
        match self.kind {
            Kind::Figure => align_right(text, self.width),
            Kind::Text | Kind::Bar => align_left(text, self.width),
        }
    }

    fn spans(&self, cell: Option<Cell>) -> Vec<Span<'static>> {
        match (cell, self.kind) {
            (Some(Cell::Bar { free, total, label }), _) => bar(free, total, &label, self.width),
            (Some(cell), _) => vec![self.align(&cell.for_people()).into()],
            (None, Kind::Bar) => vec![self.align(&align_right("-", BAR_LABEL_WIDTH)).dim()],
            (None, _) => vec![self.align("-").into()],
        }
    }
}

fn heading(state: &State, fields: &Fields) -> Line<'static> {
    let mut titles = Vec::new();
    let leading = [&fields.name, &fields.state];
    for (index, field) in leading.into_iter().chain(&fields.cells).enumerate() {
        let mut title = field.column.title.to_owned();
        if state.sort_column == Some(index) {
            title.push(if state.is_reversed { '▲' } else { '▼' });
        }
        titles.push(field.align(&title));
    }
    Line::from(titles.join(GAP)).bold().underlined()
}

fn row_line(state: &State, row: Row<'_>, fields: &Fields) -> Line<'static> {
    let node = row.node;
    let colour = state_colour(node.state);
    let mut spans = vec![
        Span::raw(fields.name.align(&node.name) + GAP),
        fields.state.align(node.state.as_str()).fg(colour),
    ];

    let cells = fields.cells.iter().map(|field| match field.kind {
        Kind::Text if state.view().is_shown_whole => {
            whole_text(state, field.column, row).map(Cell::Text)
        }
        _ => (field.column.cell)(row),
    });
    let cells: Vec<_> = cells.collect();
    let note = if node.state != NodeState::Up {
        node.reason.clone()
    } else if cells.iter().all(Option::is_none) {
        (state.view().remark)(row)
    } else {
        None
    };
    if let Some(note) = note {
        spans.push(format!("{GAP}{}", clip(&note, fields.note_width)).into());
        return spans.into();
    }
    for (field, cell) in fields.cells.iter().zip(cells) {
        spans.push(GAP.into());
        spans.extend(field.spans(cell));
    }
    spans.into()
}

/// The row's text in `column`, followed by its remark.
fn whole_text(state: &State, column: &Column, row: Row<'_>) -> Option<String> {
    let text = (column.cell)(row)?.for_people();
    Some(match (state.view().remark)(row) {
        Some(remark) => format!("{text}; {remark}"),
        None => text,
    })
}

fn state_colour(state: NodeState) -> Color {
    match state {
        NodeState::Up => Color::Green,
        NodeState::Down => Color::Red,
        _ => Color::Yellow,
    }
}

/// A label, and a bar whose filled part is what is free.
fn bar(free: f64, total: f64, label: &str, width: usize) -> Vec<Span<'static>> {
    let length = width.saturating_sub(BAR_LABEL_WIDTH + 1);
    let share = free / total.max(f64::MIN_POSITIVE);
    let filled = ((share * length as f64).round() as usize).min(length);
    vec![
        Span::raw(align_right(label, BAR_LABEL_WIDTH.min(width)) + " "),
        "■".repeat(filled).cyan(),
        "·".repeat(length - filled).dim(),
    ]
}

/// Makes `text` printable, and cuts it or fills it up to `width` columns.
pub fn align_left(text: &str, width: usize) -> String {
    let text = clip(text, width);
    format!("{text}{}", padding(&text, width))
}

fn align_right(text: &str, width: usize) -> String {
    let text = clip(text, width);
    format!("{}{text}", padding(&text, width))
}

/// `format!` pads by characters, which is wrong for those that take two columns.
fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}
