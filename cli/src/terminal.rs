//! Writes to standard output and standard error, and fits text to a terminal.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use rollcall_client::model::{Cluster, NodeState};
use rollcall_schemas::{Layout, write_json};
use rollcall_support::lock;
use rollcall_support::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const BOLD: Style = Style::new().bold();

/// The width of output that goes to no terminal, so that scripts get the same text everywhere.
const DEFAULT_WIDTH: usize = 80;
/// A narrower terminal is treated as this wide, and wraps the lines itself.
const LEAST_WIDTH: usize = 60;

/// The messages that wait while a full-screen view has the terminal. `None` at all other times.
static HELD_MESSAGES: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// The number of columns of standard output.
pub fn width() -> usize {
    match terminal_size::terminal_size_of(io::stdout()) {
        Some((width, _height)) => usize::from(width.0).max(LEAST_WIDTH),
        None => DEFAULT_WIDTH,
    }
}

/// Prints text that may hold styles. They are dropped unless standard output is a terminal that
/// wants them.
pub fn print(text: &str) -> io::Result<()> {
    anstream::stdout()
        .write_all(text.as_bytes())
        .map_err(on_stdout)
}

/// Prints bytes as they are.
pub fn print_plain(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes).map_err(on_stdout)
}

pub fn print_json(value: &impl serde::Serialize, layout: Layout) -> io::Result<()> {
    let mut text = Vec::new();
    write_json(value, layout, &mut text)?;
    print_plain(&text)
}

pub fn print_xml(cluster: &Cluster) -> io::Result<()> {
    let mut text = Vec::new();
    cluster.write_xml(Layout::Indented, &mut text);
    print_plain(&text)
}

/// Adds to the error of a write that it was to standard output.
pub fn on_stdout(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("standard output: {error}"))
}

/// Prints lines on standard error, with control characters replaced.
pub fn tell(lines: &[String]) {
    if let Some(held) = lock(&HELD_MESSAGES).as_mut() {
        held.extend_from_slice(lines);
        return;
    }
    let mut text = String::new();
    for line in lines {
        text.push_str(&printable(line));
        text.push('\n');
    }
    // If standard error is closed, there is nobody left to tell.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Makes [`tell`] keep its lines until [`release_messages`], so that they do not spoil the screen.
pub fn hold_messages() {
    *lock(&HELD_MESSAGES) = Some(Vec::new());
}

/// The newest line that [`tell`] has kept.
pub fn last_held_message() -> Option<String> {
    lock(&HELD_MESSAGES).as_ref()?.last().cloned()
}

/// Prints the lines that [`tell`] has kept, and lets it print again.
pub fn release_messages() {
    let held = lock(&HELD_MESSAGES).take();
    tell(&held.unwrap_or_default());
}

/// A duration for a person, rounded up to whole seconds.
pub fn rounded(time: Duration) -> impl std::fmt::Display {
    let seconds = time.as_secs_f64().ceil() as u64;
    humantime::format_duration(Duration::from_secs(seconds))
}

pub fn state_style(state: NodeState) -> Style {
    match state {
        NodeState::Up => AnsiColor::Green.on_default(),
        NodeState::Down => AnsiColor::Red.on_default(),
        _ => AnsiColor::Yellow.on_default(),
    }
}

/// Makes `text` printable and cuts it to `width` columns. A `~` marks the cut.
pub fn clip(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        text.into_owned()
    } else {
        format!("{}~", fitting_start(&text, width.saturating_sub(1)))
    }
}

/// Makes `text` printable and breaks it into lines of `width` columns. A line breaks after a space
/// or a comma where it has one.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let text = printable(text);
    let mut rest = text.trim();
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let mut line = fitting_start(rest, width);
        let cuts_a_word = line.len() < rest.len() && !rest[line.len()..].starts_with(' ');
        if cuts_a_word && let Some(last_break) = line.rfind([' ', ',']) {
            line = &line[..=last_break];
        }
        lines.push(line.trim_end().to_owned());
        rest = rest[line.len()..].trim_start();
    }
    lines
}

/// The longest start of `text` that fits in `width` columns. It has at least one character, so that
/// wrapping always gets on.
fn fitting_start(text: &str, width: usize) -> &str {
    let mut used = 0;
    for (offset, c) in text.char_indices() {
        used += c.width().unwrap_or(0);
        if used > width && offset > 0 {
            return &text[..offset];
        }
    }
    text
}

/// Wraps `text`, and starts its first line with `lead` and the others with `indent`.
pub fn paragraph(text: &str, lead: &str, indent: &str, width: usize) -> String {
    let mut paragraph = String::new();
    let mut prefix = lead;
    for line in wrap(text, width - indent.len()) {
        paragraph += &format!("{prefix}{line}\n");
        prefix = indent;
    }
    paragraph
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
