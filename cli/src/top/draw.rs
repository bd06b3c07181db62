//! Draws `top`. Only the rows on the screen are laid out, and all that a node has said goes through `clip`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};
use rollcall_client::model::NodeState;
use unicode_width::UnicodeWidthStr;

use super::keys;
use super::state::State;
use crate::terminal::{HELD_BACK, clip, rounded};
use crate::views::{Cell, Column, Subject, TABS, View};
use crate::{details, table};

const STATE_WIDTH: usize = 7;
const NUMBER_WIDTH: usize = 9;
const GAP: &str = "  ";

fn padded(text: &str, width: usize, is_right: bool) -> String {
    let text = clip(text, width);
    let room = " ".repeat(width.saturating_sub(text.width()));
    if is_right { room + &text } else { text + &room }
}

fn state_colour(state: NodeState) -> Color {
    match state {
        NodeState::Up => Color::Green,
        NodeState::Down => Color::Red,
        _ => Color::Yellow,
    }
}

/// The filled part is what is free.
fn bar(free: f64, all: f64, text: &str, width: usize) -> [Span<'static>; 3] {
    let (length, share) = (
        width.saturating_sub(NUMBER_WIDTH + 1),
        free / all.max(f64::MIN_POSITIVE),
    );
    let filled = ((share * length as f64).round() as usize).min(length);
    [
        Span::raw(padded(text, NUMBER_WIDTH.min(width), true) + " "),
        "■".repeat(filled).cyan(),
        "·".repeat(length - filled).dim(),
    ]
}

/// The widths of the name, the state and the view's columns.
fn widths(state: &State, all: usize) -> Vec<usize> {
    let (columns, longest) = (
        state.columns(),
        state.cluster.nodes.iter().map(|node| node.name.len()).max(),
    );
    let name = longest.unwrap_or(0).clamp(6, (all / 4).max(6));
    let mut widths: Vec<_> = [name, STATE_WIDTH].into_iter().collect();
    let room = all.saturating_sub(name + STATE_WIDTH + GAP.len() * (columns.len() - 1));
    if state.tab == 0 {
        widths.resize(columns.len(), (room / (columns.len() - 2)).min(48));
        return widths;
    }
    // From the first rows, so that scrolling does not move them.
    let sample = || state.rows.iter().take(500).map(|row| state.subject(*row));
    for column in &columns[2..] {
        let widest = sample()
            .filter_map(column.cell)
            .map(|cell| cell.for_people().width())
            .max();
        widths.push(widest.unwrap_or(0).min(12).max(column.title.len() + 1));
    }
    if state.view().ends_in_text {
        let others: usize = widths[2..widths.len() - 1].iter().sum();
        widths
            .last_mut()
            .into_iter()
            .for_each(|last| *last = room.saturating_sub(others));
    }
    widths
}

fn is_right(state: &State, place: usize, count: usize) -> bool {
    place >= 2 && state.tab > 0 && !(state.view().ends_in_text && place + 1 == count)
}

fn titles(state: &State, widths: &[usize]) -> Line<'static> {
    let title = |(place, (column, width)): (usize, (&&Column, &usize))| {
        let mark = if state.sort != Some(place) {
            ""
        } else if state.is_reversed {
            "▲"
        } else {
            "▼"
        };
        let name = ["NODE", "STATE"].get(place).unwrap_or(&column.title);
        padded(
            &format!("{name}{mark}"),
            *width,
            is_right(state, place, widths.len()),
        )
    };
    Line::from(
        state
            .columns()
            .iter()
            .zip(widths)
            .enumerate()
            .map(title)
            .collect::<Vec<_>>()
            .join(GAP),
    )
    .bold()
    .underlined()
}

fn row(state: &State, subject: Subject<'_>, widths: &[usize], all: usize) -> Line<'static> {
    let (node, columns) = (subject.node, state.columns());
    let name = Span::raw(padded(&node.name, widths[0], false) + GAP);
    let mut spans = vec![
        name,
        padded(node.state.as_str(), widths[1], false).fg(state_colour(node.state)),
    ];
    let cells: Vec<_> = columns[2..]
        .iter()
        .map(|column| (column.cell)(subject))
        .collect();
    let is_empty = cells.iter().all(Option::is_none);
    let note = if node.state == NodeState::Up {
        (state.view().remark)(subject).filter(|_| is_empty)
    } else {
        node.reason.clone()
    };
    if let Some(note) = note {
        spans.push(Span::raw(
            GAP.to_owned()
                + &clip(
                    &note,
                    all.saturating_sub(widths[0] + widths[1] + 2 * GAP.len()),
                ),
        ));
        return spans.into();
    }
    for ((place, cell), width) in (2..).zip(cells).zip(&widths[2..]) {
        spans.push(GAP.into());
        match cell {
            Some(Cell::Bar(free, all, text)) => spans.extend(bar(free, all, &text, *width)),
            None if state.tab == 0 => {
                spans.push(padded(&padded("-", NUMBER_WIDTH, true), *width, false).dim())
            }
            cell => spans.push(
                padded(
                    &cell.map_or("-".into(), |cell| cell.for_people()),
                    *width,
                    is_right(state, place, widths.len()),
                )
                .into(),
            ),
        }
    }
    spans.into()
}

fn rows(frame: &mut Frame<'_>, area: Rect, state: &mut State) {
    let (all, page) = (
        usize::from(area.width),
        usize::from(area.height).saturating_sub(1),
    );
    let last_top = state.rows.len().saturating_sub(page);
    (state.page, state.top) = (
        page,
        state
            .top
            .min(last_top)
            .min(state.chosen)
            .max((state.chosen + 1).saturating_sub(page.max(1))),
    );
    let widths = widths(state, all);
    let line = |(place, own): (usize, &_)| {
        let line = row(state, state.subject(*own), &widths, all);
        if place == state.chosen {
            Line::from(padded(&line.to_string(), all, false)).reversed()
        } else {
            line
        }
    };
    let shown = state
        .rows
        .iter()
        .enumerate()
        .skip(state.top)
        .take(page)
        .map(line);
    frame.render_widget(
        Paragraph::new(
            [titles(state, &widths)]
                .into_iter()
                .chain(shown)
                .collect::<Vec<_>>(),
        ),
        area,
    );
}

fn pane(frame: &mut Frame<'_>, area: Rect, state: &mut State) {
    let Some(node) = state.chosen_node() else {
        return;
    };
    let (text, title) = (
        details::of(node, area.width.into()),
        format!(" {}: {} ", clip(&node.name, 60), node.state),
    );
    let last = text
        .lines()
        .count()
        .saturating_sub(usize::from(area.height).saturating_sub(1));
    state.details = state.details.min(Some(last));
    let lines: Vec<_> = text
        .lines()
        .skip(state.details.unwrap_or(0))
        .take(area.height.into())
        .map(Line::from)
        .collect();
    frame.render_widget(
        Paragraph::new(lines).block(Block::new().borders(Borders::TOP).title(title.bold())),
        area,
    );
}

fn tabs(state: &State) -> Line<'static> {
    let tab = |(place, view): (usize, &View)| {
        let style = if place == state.tab {
            Style::new().reversed().bold()
        } else {
            Style::new()
        };
        Span::styled(format!(" {} {} ", place + 1, view.name), style)
    };
    TABS.iter().enumerate().map(tab).collect()
}

/// Why the data are old; else the filter and the place; else the last message.
fn status(state: &State, width: usize) -> Line<'static> {
    if let Some((cause, since)) = &state.failure {
        return Line::from(clip(
            &format!("STALE for {}: {cause}", rounded(since.elapsed())),
            width,
        ))
        .red()
        .bold();
    }
    let place = format!(
        "row {} of {}",
        (state.chosen + 1).min(state.rows.len()),
        state.rows.len()
    );
    let left = match (state.is_typing, state.filter.is_empty()) {
        (true, _) => format!("filter: {}_", state.filter),
        (_, false) => format!("filter: {}", state.filter),
        _ => HELD_BACK
            .lock()
            .ok()
            .and_then(|held| held.as_ref()?.last().cloned())
            .unwrap_or_default(),
    };
    vec![
        Span::raw(padded(&left, width.saturating_sub(place.len()), false)),
        place.dim(),
    ]
    .into()
}

pub fn all(frame: &mut Frame<'_>, state: &mut State) {
    let width = usize::from(frame.area().width);
    let totals = if state.cluster.nodes.is_empty() {
        "no nodes yet".into()
    } else {
        table::totals(&state.cluster)
    };
    // Two lines, always, so that the rows do not jump.
    let (nodes, free) = totals.split_once("; ").unwrap_or((&totals, ""));
    let head: Vec<_> = [nodes, free]
        .map(|line| Line::from(clip(line, width)).bold())
        .into_iter()
        .chain([tabs(state)])
        .collect();
    let pane_height = if state.details.is_some() {
        Constraint::Percentage(58)
    } else {
        Constraint::Length(0)
    };
    let parts = [
        Constraint::Length(3),
        Constraint::Fill(1),
        pane_height,
        Constraint::Length(2),
    ];
    let [top, middle, below, bottom] = Layout::vertical(parts).areas(frame.area());
    frame.render_widget(Paragraph::new(head), top);
    rows(frame, middle, state);
    if state.details.is_some() {
        pane(frame, below, state);
    }
    let hints = keys::hints(state)
        .iter()
        .flat_map(|(key, what)| [key.bold(), Span::raw(format!(" {what}  "))]);
    frame.render_widget(
        Paragraph::new(vec![status(state, width), hints.collect()]),
        bottom,
    );
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use rollcall_client::model::Cluster;

    use super::*;

    #[test]
    fn no_size_of_terminal_and_no_figure_of_a_nodes_breaks_a_view() {
        let nodes = "<node name='a' state='up'><capability><cpu cores='0' model='宽宽宽&#10;&#155;'/><gpu uuid='u'/></capability>
                     <availability><cpu free_cores='9'/></availability></node><node name='b' state='down' reason='&#155;2J'/>";
        let mut state = State::new(0);
        state.on_news(Ok(Cluster::from_xml(
            format!("<cluster>{nodes}</cluster>").as_bytes(),
        )
        .unwrap()));
        for (tab, details) in (0..TABS.len()).flat_map(|tab| [(tab, None), (tab, Some(999))]) {
            state.change(|state| (state.tab, state.details) = (tab, details));
            for (width, height) in [(0, 0), (1, 1), (7, 30), (20, 6), (80, 24), (400, 3)] {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                let frame = terminal.draw(|frame| all(frame, &mut state)).unwrap();
                assert!(
                    frame
                        .buffer
                        .content
                        .iter()
                        .all(|cell| !cell.symbol().contains(char::is_control))
                );
            }
        }
    }
}
