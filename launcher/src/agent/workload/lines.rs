//! Cuts a rank's output into pieces that another rank's may come between.

use crate::wire::task::Breaks;

/// A longer line is passed on in parts.
const MAX_LINE_BYTES: usize = 1 << 20;

/// The output of one rank on one stream.
pub(super) struct Lines {
    breaks: Breaks,
    /// What each line starts with.
    tag: Option<String>,
    /// The start of a line whose end has not come yet.
    held: Vec<u8>,
    /// The last byte that was passed on.
    last: u8,
}

impl Lines {
    pub(super) fn new(breaks: Breaks, tag: Option<String>) -> Self {
        Self {
            breaks,
            tag,
            held: Vec::new(),
            last: b'\n',
        }
    }

    /// Takes the first `count` bytes that are held, and tags their lines.
    fn release(&mut self, count: usize) -> Vec<u8> {
        let rest = self.held.split_off(count);
        let whole = std::mem::replace(&mut self.held, rest);
        let Some(tag) = &self.tag else {
            self.last = whole.last().copied().unwrap_or(self.last);
            return whole;
        };
        let mut tagged = Vec::with_capacity(whole.len() + tag.len());
        for byte in whole {
            let follows_return = self.last == b'\r' && byte != b'\n';
            if self.last == b'\n' || follows_return && self.breaks == Breaks::AlsoAtReturn {
                tagged.extend_from_slice(tag.as_bytes());
            }
            tagged.push(byte);
            self.last = byte;
        }
        tagged
    }

    /// Takes in `bytes`, and returns what can be passed on now.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let last_break = match self.breaks {
            Breaks::Anywhere => bytes.len().checked_sub(1),
            Breaks::AtNewline => memchr::memrchr(b'\n', bytes),
            Breaks::AlsoAtReturn => memchr::memrchr2(b'\n', b'\r', bytes),
        };
        self.held.extend_from_slice(bytes);
        match last_break {
            Some(place) => self.release(self.held.len() - bytes.len() + place + 1),
            None if self.held.len() > MAX_LINE_BYTES => self.release(self.held.len()),
            None => Vec::new(),
        }
    }

    /// Returns what is still held. A line without an end gets one, or the next rank's output would
    /// run into it.
    pub(super) fn finish(mut self) -> Vec<u8> {
        let mut rest = self.release(self.held.len());
        if self.breaks != Breaks::Anywhere && self.last != b'\n' {
            rest.push(b'\n');
        }
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(breaks: Breaks, tag: Option<&str>, reads: &[&str]) -> Vec<String> {
        let mut lines = Lines::new(breaks, tag.map(str::to_owned));
        let mut pieces: Vec<_> = reads
            .iter()
            .map(|read| lines.push(read.as_bytes()))
            .collect();
        pieces.push(lines.finish());
        pieces
            .into_iter()
            .map(|piece| String::from_utf8(piece).unwrap())
            .collect()
    }

    #[test]
    fn only_whole_lines_are_passed_on_each_with_its_tag() {
        let expected = ["", "[1] ab\rc\n[1] \n", "[1] de\n"];
        assert_eq!(
            pieces(Breaks::AtNewline, Some("[1] "), &["ab\r", "c\n\nde"]),
            expected
        );
    }

    #[test]
    fn a_lone_ranks_output_is_not_touched_and_a_terminal_gets_progress_bars() {
        assert_eq!(
            pieces(Breaks::Anywhere, None, &["name? ", "x"]),
            ["name? ", "x", ""]
        );
        assert_eq!(
            pieces(Breaks::AlsoAtReturn, Some(">"), &["1%\r2", "%\r", "\n"]),
            [">1%\r", ">2%\r", "\n", ""]
        );
    }

    #[test]
    fn a_line_without_end_is_not_held_for_ever_and_loses_nothing() {
        let long = "x".repeat(MAX_LINE_BYTES);
        let lengths: Vec<_> = pieces(Breaks::AtNewline, Some(">"), &[&long, "x", "x\n"])
            .iter()
            .map(String::len)
            .collect();
        assert_eq!(lengths, [0, MAX_LINE_BYTES + 2, 2, 0]);
    }
}
