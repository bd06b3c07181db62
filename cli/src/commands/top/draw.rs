//! Draws the screen of `top`: totals and tabs, the rows, a node's details, and two lines of status.
//!
//! All text that comes from a node goes through `clip` or `wrap`, which make it safe to print.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};
use rollcall_client::overview::Totals;

use super::keys;
use super::node_list::{self, align_left};
use super::state::State;
use crate::terminal::{clip, last_held_message, rounded};
use crate::views::{details, totals};

const HEADER_HEIGHT: Constraint = Constraint::Length(3);
const DETAILS_HEIGHT: Constraint = Constraint::Percentage(58);
const FOOTER_HEIGHT: Constraint = Constraint::Length(2);

/// Draws everything. It changes `state` to keep the scrolling within what the screen can show.
pub fn whole_screen(frame: &mut Frame<'_>, state: &mut State) {
    let width = usize::from(frame.area().width);
    let details_height = if state.shows_details() {
        DETAILS_HEIGHT
    } else {
        Constraint::Length(0)
    };
    let heights = [
        HEADER_HEIGHT,
        Constraint::Fill(1),
        details_height,
        FOOTER_HEIGHT,
    ];
    let [header_area, rows_area, details_area, footer_area] =
        Layout::vertical(heights).areas(frame.area());

    frame.render_widget(Paragraph::new(header(state, width)), header_area);
    node_list::draw(frame, rows_area, state);
    draw_details(frame, details_area, state);
    let footer = vec![status_line(state, width), hint_line(state)];
    frame.render_widget(Paragraph::new(footer), footer_area);
}

/// The totals and the tabs. The totals always take two lines, so that the rows do not jump.
fn header(state: &State, width: usize) -> Vec<Line<'static>> {
    let totals = Totals::of(&state.cluster);
    let states = if state.cluster.nodes.is_empty() {
        "no nodes yet".into()
    } else {
        totals::states(&totals)
    };
    let free = totals::free(&totals).unwrap_or_default();
    vec![
        Line::from(clip(&states, width)).bold(),
        Line::from(clip(&free, width)).bold(),
        tab_line(state),
    ]
}

fn tab_line(state: &State) -> Line<'static> {
    let mut line = Line::default();
    for (tab, view) in state.tabs().iter().enumerate() {
        let label = Span::raw(format!(" {} {} ", tab + 1, view.name));
        if tab == state.tab {
            line.push_span(label.reversed().bold());
        } else {
            line.push_span(label);
        }
    }
    line
}

/// Draws the details of the selected node, if they are open.
fn draw_details(frame: &mut Frame<'_>, area: Rect, state: &mut State) {
    let Some((scroll, row)) = state.details_scroll.zip(state.selected_row()) else {
        return;
    };
    let title = format!(" {}: {} ", clip(&row.node.name, 60), row.node.state);
    let text = details::render(row.node, area.width.into());

    let lines_below_title = usize::from(area.height).saturating_sub(1);
    let scroll = scroll.min(text.lines().count().saturating_sub(lines_below_title));
    state.details_scroll = Some(scroll);

    let visible = text.lines().skip(scroll).take(area.height.into());
    let lines: Vec<_> = visible.map(Line::from).collect();
    let border = Block::new().borders(Borders::TOP).title(title.bold());
    frame.render_widget(Paragraph::new(lines).block(border), area);
}

/// Says why the data are old, if they are. Otherwise it has the filter or the last message on the
/// left, and the number of the selected row on the right.
fn status_line(state: &State, width: usize) -> Line<'static> {
    if let Some(staleness) = &state.staleness {
        let age = rounded(staleness.since.elapsed());
        let warning = format!("STALE for {age}: {}", staleness.cause);
        return Line::from(clip(&warning, width)).red().bold();
    }
    let left = if state.is_typing {
        format!("filter: {}_", state.filter)
    } else if !state.filter.is_empty() {
        format!("filter: {}", state.filter)
    } else {
        last_held_message().unwrap_or_default()
    };
    let rows = state.rows.len();
    let position = format!("row {} of {rows}", (state.selected + 1).min(rows));
    let left = align_left(&left, width.saturating_sub(position.len()));
    Line::from(vec![Span::raw(left), position.dim()])
}

fn hint_line(state: &State) -> Line<'static> {
    let mut line = Line::default();
    for (key, effect) in keys::hints(state) {
        line.push_span(key.bold());
        line.push_span(format!(" {effect}  "));
    }
    line
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use rollcall_client::model::Cluster;

    use super::*;

    /// Nodes with impossible figures, wide characters and control characters.
    const ODD_CLUSTER: &str = "<cluster>
        <node name='a' state='up'>
            <capability><cpu cores='0' model='宽宽宽&#10;&#155;'/><gpu uuid='u'/></capability>
            <availability><cpu free_cores='9'/></availability>
        </node>
        <node name='b' state='down' reason='&#155;2J'/>
    </cluster>";

    fn assert_printable_at_any_size(state: &mut State) {
        for (width, height) in [(0, 0), (1, 1), (7, 30), (20, 6), (80, 24), (400, 3)] {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            let frame = terminal.draw(|frame| whole_screen(frame, state)).unwrap();
            for cell in &frame.buffer.content {
                assert!(!cell.symbol().contains(char::is_control));
            }
        }
    }

    #[test]
    fn no_size_of_terminal_and_no_figure_of_a_nodes_breaks_a_view() {
        let mut state = State::new(0);
        state.on_survey(Ok(Cluster::from_xml(ODD_CLUSTER.as_bytes()).unwrap()));
        for tab in 0..crate::views::TOP_VIEWS.len() {
            for details_scroll in [None, Some(999)] {
                state.change(|state| state.tab = tab);
                state.details_scroll = details_scroll;
                assert_printable_at_any_size(&mut state);
            }
        }
    }
}
