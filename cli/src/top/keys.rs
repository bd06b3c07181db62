//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::state::State;
use crate::views::TABS;

const MAX_FILTER_BYTES: usize = 200;

pub enum Action {
    Draw,
    Repaint,
    Suspend,
    Quit,
}

/// The keys to show, each with what it does.
pub fn hints(state: &State) -> &'static [(&'static str, &'static str)] {
    match (state.is_typing, state.details) {
        (true, _) => &[
            ("Enter", "keep"),
            ("Esc", "clear"),
            ("", "a name, n[1-4], a state, a model, a label, or !one"),
        ],
        (_, Some(_)) => &[
            ("q", "quit"),
            ("Enter", "close"),
            ("↑↓", "node"),
            ("PgUp PgDn", "scroll"),
            ("←→", "view"),
        ],
        _ => &[
            ("q", "quit"),
            ("←→", "view"),
            ("↑↓", "node"),
            ("Enter", "details"),
            ("s", "sort"),
            ("r", "reverse"),
            ("/", "filter"),
        ],
    }
}

fn on_typing(state: &mut State, key: KeyCode) {
    state.change(|state| match key {
        KeyCode::Char(c) if state.filter.len() < MAX_FILTER_BYTES => state.filter.push(c),
        KeyCode::Backspace => _ = state.filter.pop(),
        KeyCode::Esc => (state.filter, state.is_typing) = Default::default(),
        KeyCode::Enter => state.is_typing = false,
        _ => {}
    });
}

fn open_tab(state: &mut State, tab: usize) {
    // The name and the state are in every view.
    state.change(|state| {
        (state.tab, state.sort) = (tab % TABS.len(), state.sort.filter(|place| *place < 2))
    });
}

pub fn on_key(state: &mut State, key: KeyEvent) -> Action {
    let (page, columns) = (state.page.max(1) as isize, state.columns().len());
    match key.code {
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL) => match c {
            'c' => return Action::Quit,
            'z' => return Action::Suspend,
            'l' => return Action::Repaint,
            _ => {}
        },
        code if state.is_typing => on_typing(state, code),
        KeyCode::Char('q' | 'Q') => return Action::Quit,
        KeyCode::Right | KeyCode::Tab | KeyCode::Char('l') => open_tab(state, state.tab + 1),
        KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h') => {
            open_tab(state, state.tab + TABS.len() - 1)
        }
        KeyCode::Char(digit @ '1'..='8') => open_tab(state, digit as usize - '1' as usize),
        KeyCode::Down | KeyCode::Char('j') => state.move_by(1),
        KeyCode::Up | KeyCode::Char('k') => state.move_by(-1),
        KeyCode::PageDown | KeyCode::Char(' ') if state.details.is_some() => {
            state.details = state.details.map(|line| line + 8)
        }
        KeyCode::PageUp if state.details.is_some() => {
            state.details = state.details.map(|line| line.saturating_sub(8))
        }
        KeyCode::PageDown | KeyCode::Char(' ') => state.move_by(page),
        KeyCode::PageUp => state.move_by(-page),
        KeyCode::Home | KeyCode::Char('g') => state.move_by(isize::MIN),
        KeyCode::End | KeyCode::Char('G') => state.move_by(isize::MAX),
        KeyCode::Char('s') => state.change(|state| {
            state.sort =
                Some(state.sort.map_or(0, |place| place + 1)).filter(|place| *place < columns)
        }),
        KeyCode::Char('r') => state.change(|state| state.is_reversed = !state.is_reversed),
        KeyCode::Char('/') => state.is_typing = true,
        KeyCode::Enter => state.details = state.details.xor(Some(0)),
        KeyCode::Esc if state.details.is_some() => state.details = None,
        KeyCode::Esc => state.change(|state| state.filter.clear()),
        _ => {}
    }
    Action::Draw
}
