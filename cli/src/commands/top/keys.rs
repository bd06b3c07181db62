//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::state::{LEADING_COLUMNS, State};

const MAX_FILTER_BYTES: usize = 200;
/// How far a page key scrolls the pane of details.
const DETAILS_PAGE_LINES: isize = 8;

/// What the main loop does after an event.
pub enum Action {
    /// Draws what has changed.
    Draw,
    /// Draws the whole screen again.
    Repaint,
    Suspend,
    Quit,
}

/// The keys to show at the bottom of the screen, each with what it does.
pub fn hints(state: &State) -> &'static [(&'static str, &'static str)] {
    if state.is_typing {
        &[
            ("Enter", "keep"),
            ("Esc", "clear"),
            ("", "a name, n[1-4], a state, a model, a label, or !one"),
        ]
    } else if state.shows_details() {
        &[
            ("q", "quit"),
            ("Enter", "close"),
            ("↑↓", "node"),
            ("PgUp PgDn", "scroll"),
            ("←→", "view"),
        ]
    } else {
        &[
            ("q", "quit"),
            ("←→", "view"),
            ("↑↓", "node"),
            ("Enter", "details"),
            ("s", "sort"),
            ("r", "reverse"),
            ("/", "filter"),
        ]
    }
}

pub fn on_key(state: &mut State, key: KeyEvent) -> Action {
    match key.code {
        // In raw mode the terminal sends no signals for these.
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL) => match c {
            'c' => return Action::Quit,
            'z' => return Action::Suspend,
            'l' => return Action::Repaint,
            _ => {}
        },
        code if state.is_typing => state.change(|state| edit_filter(state, code)),
        KeyCode::Char('q' | 'Q') => return Action::Quit,
        KeyCode::Right | KeyCode::Tab | KeyCode::Char('l') => open_tab(state, state.tab + 1),
        KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h') => {
            open_tab(state, state.tab + state.tabs().len() - 1);
        }
        KeyCode::Char(digit @ '1'..='9') => {
            let tab = digit as usize - '1' as usize;
            if tab < state.tabs().len() {
                open_tab(state, tab);
            }
        }
        KeyCode::Down | KeyCode::Char('j') => state.move_selection(1),
        KeyCode::Up | KeyCode::Char('k') => state.move_selection(-1),
        KeyCode::PageDown | KeyCode::Char(' ') => turn_pages(state, 1),
        KeyCode::PageUp => turn_pages(state, -1),
        KeyCode::Home | KeyCode::Char('g') => state.move_selection(isize::MIN),
        KeyCode::End | KeyCode::Char('G') => state.move_selection(isize::MAX),
        KeyCode::Char('s') => state.change(sort_by_next_column),
        KeyCode::Char('r') => state.change(|state| state.is_reversed = !state.is_reversed),
        KeyCode::Char('/') => state.is_typing = true,
        KeyCode::Enter | KeyCode::Esc if state.shows_details() => state.details_scroll = None,
        KeyCode::Enter => state.details_scroll = Some(0),
        KeyCode::Esc => state.change(|state| state.filter.clear()),
        _ => {}
    }
    Action::Draw
}

fn edit_filter(state: &mut State, key: KeyCode) {
    match key {
        KeyCode::Char(c) if state.filter.len() < MAX_FILTER_BYTES => state.filter.push(c),
        KeyCode::Backspace => {
            state.filter.pop();
        }
        KeyCode::Esc => {
            state.filter.clear();
            state.is_typing = false;
        }
        KeyCode::Enter => state.is_typing = false,
        _ => {}
    }
}

/// Opens a tab. Past the last one, the count starts again at the first.
fn open_tab(state: &mut State, tab: usize) {
    state.change(|state| {
        state.tab = tab % state.tabs().len();
        // Only an order by name or state carries over, since every view has those columns.
        let sort_column = state.sort_column;
        state.sort_column = sort_column.filter(|column| *column < LEADING_COLUMNS.len());
    });
}

/// Scrolls the details if they are open, and else the rows. A negative number goes up.
fn turn_pages(state: &mut State, pages: isize) {
    match &mut state.details_scroll {
        Some(lines) => *lines = lines.saturating_add_signed(pages * DETAILS_PAGE_LINES),
        None => state.move_selection(pages * state.page_rows.max(1) as isize),
    }
}

/// After the last column comes the cluster's own order again.
fn sort_by_next_column(state: &mut State) {
    let next = state.sort_column.map_or(0, |column| column + 1);
    state.sort_column = (next < state.columns().len()).then_some(next);
}
