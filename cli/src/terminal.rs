//! Fitting text to a terminal.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use rollcall_client::model::NodeState;
use rollcall_support::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const BOLD: Style = Style::new().bold();

/// The columns of standard output; 80 if it is no terminal, so that scripts get the same text everywhere.
pub fn width() -> usize {
    terminal_size::terminal_size_of(io::stdout())
        .map_or(80, |(width, _)| usize::from(width.0).max(60))
}

/// Prints text that may hold styles; they are dropped unless standard output is a terminal that wants them.
pub fn print(text: &str) -> io::Result<()> {
    anstream::stdout()
        .write_all(text.as_bytes())
        .map_err(on_stdout)
}

pub fn print_plain(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes).map_err(on_stdout)
}

/// What [`tell`] has been given while the screen is taken.
pub static HELD_BACK: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Prints lines on standard error.
pub fn tell(lines: &[String]) {
    if let Ok(Some(held)) = HELD_BACK.lock().as_deref_mut() {
        return held.extend_from_slice(lines);
    }
    let text: String = lines
        .iter()
        .map(|line| format!("{}\n", printable(line)))
        .collect();
    let _ = io::stderr().write_all(text.as_bytes());
}

/// In whole seconds, rounded up.
pub fn rounded(time: Duration) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().ceil() as u64))
}

/// Says where a write failed.
pub fn on_stdout(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("standard output: {error}"))
}

pub fn state_style(state: NodeState) -> Style {
    match state {
        NodeState::Up => AnsiColor::Green.on_default(),
        NodeState::Down => AnsiColor::Red.on_default(),
        _ => AnsiColor::Yellow.on_default(),
    }
}

/// The longest start of `text` that fits `width` columns, and at least one character.
fn head(text: &str, width: usize) -> &str {
    let mut used = 0;
    let overflows = text.char_indices().find(|(place, c)| {
        used += c.width().unwrap_or(0);
        used > width && *place > 0
    });
    &text[..overflows.map_or(text.len(), |(place, _)| place)]
}

/// `text`, printable, and cut to `width` columns.
pub fn clip(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        text.into_owned()
    } else {
        format!("{}~", head(&text, width.saturating_sub(1)))
    }
}

/// `text`, printable, in lines of `width` columns. They break after a space or a comma where there is one.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let text = printable(text);
    let (mut rest, mut lines) = (text.trim(), Vec::new());
    while !rest.is_empty() {
        let mut line = head(rest, width);
        if line.len() < rest.len() && !rest[line.len()..].starts_with(' ') {
            line = line.rfind([' ', ',']).map_or(line, |place| &line[..=place]);
        }
        lines.push(line.trim_end().to_owned());
        rest = rest[line.len()..].trim_start();
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_at_spaces_and_commas_and_else_anywhere() {
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("n[1,3,55555555]", 7), ["n[1,3,", "5555555", "5]"]);
        assert_eq!(wrap("日本語\x1b", 4), ["日本", "語\u{fffd}"]);
        assert_eq!(clip("日本語です", 6), "日本~");
    }
}
