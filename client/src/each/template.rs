//! A command with marks such as `{}` and `{1}`, which each task's values fill in.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::task::Task;

/// No mark is longer than `{999/.}`.
const MAX_MARK_BYTES: usize = 7;

#[derive(Debug)]
pub(super) struct Template {
    words: Vec<Vec<Piece>>,
}

#[derive(Debug, PartialEq)]
enum Piece {
    Text(Vec<u8>),
    Number,
    /// The value with this index, or all values.
    Values(Option<usize>, PathPart),
}

/// What a mark takes of a value, as in GNU parallel.
#[derive(Debug, Clone, Copy, PartialEq)]
enum PathPart {
    Whole,
    WithoutExtension,
    FileName,
    Stem,
    Directory,
}

impl Template {
    pub(super) fn new(command: &[OsString]) -> Self {
        let mut words: Vec<_> = command
            .iter()
            .map(|word| pieces_of(word.as_bytes()))
            .collect();
        if words
            .iter()
            .flatten()
            .all(|piece| matches!(piece, Piece::Text(_)))
        {
            words.push(vec![Piece::Values(None, PathPart::Whole)]);
        }
        Self { words }
    }

    /// The program, if it is the same for all tasks.
    pub(super) fn program(&self) -> Option<OsString> {
        match &self.words.first()?[..] {
            [Piece::Text(name)] => Some(OsString::from_vec(name.clone())),
            _ => None,
        }
    }

    /// The highest N of any `{N}`.
    pub(super) fn values_needed(&self) -> usize {
        let needed = self.words.iter().flatten().map(|piece| match piece {
            Piece::Values(Some(index), _) => index + 1,
            _ => 0,
        });
        needed.max().unwrap_or(0)
    }

    /// The task's command. A word that is just `{}` becomes a word for each value, and within a
    /// word spaces stand between the values.
    pub(super) fn fill(&self, task: &Task) -> Vec<OsString> {
        let mut command = Vec::with_capacity(self.words.len() + task.values.len());
        for pieces in &self.words {
            if let [Piece::Values(None, part)] = pieces[..] {
                let values = task.values.iter().map(|value| part.of(value.as_bytes()));
                command.extend(values.map(|value| OsString::from_vec(value.into())));
                continue;
            }
            let mut word = Vec::new();
            for piece in pieces {
                piece.append_to(&mut word, task);
            }
            command.push(OsString::from_vec(word));
        }
        command
    }
}

impl Piece {
    /// The mark that has this between its braces.
    fn of_mark(inside: &str) -> Option<Self> {
        if inside == "#" {
            return Some(Self::Number);
        }
        let suffix = inside.trim_start_matches(|c: char| c.is_ascii_digit());
        let index = match &inside[..inside.len() - suffix.len()] {
            "" => None,
            digits => Some(digits.parse::<usize>().ok()?.checked_sub(1)?),
        };
        let part = match suffix {
            "" => PathPart::Whole,
            "." => PathPart::WithoutExtension,
            "/" => PathPart::FileName,
            "/." => PathPart::Stem,
            "//" => PathPart::Directory,
            _ => return None,
        };
        Some(Self::Values(index, part))
    }

    fn append_to(&self, word: &mut Vec<u8>, task: &Task) {
        match self {
            Self::Text(text) => word.extend(text),
            Self::Number => word.extend(task.number.to_string().bytes()),
            Self::Values(Some(index), part) => word.extend(part.of(task.values[*index].as_bytes())),
            Self::Values(None, part) => {
                let values = task.values.iter().map(|value| part.of(value.as_bytes()));
                word.extend(values.collect::<Vec<_>>().join(&b' '));
            }
        }
    }
}

impl PathPart {
    fn of(self, value: &[u8]) -> &[u8] {
        let last_slash = value.iter().rposition(|byte| *byte == b'/');
        let name_start = last_slash.map_or(0, |slash| slash + 1);
        let last_dot = value[name_start..].iter().rposition(|byte| *byte == b'.');
        let stem_end = last_dot.map_or(value.len(), |dot| name_start + dot);
        match (self, last_slash) {
            (Self::Whole, _) => value,
            (Self::WithoutExtension, _) => &value[..stem_end],
            (Self::FileName, _) => &value[name_start..],
            (Self::Stem, _) => &value[name_start..stem_end],
            (Self::Directory, Some(slash)) => &value[..slash.max(1)],
            (Self::Directory, None) => b".",
        }
    }
}

fn pieces_of(mut word: &[u8]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some((byte, after_byte)) = word.split_first() {
        if let Some((mark, after_mark)) = mark_at_start(word) {
            pieces.push(mark);
            word = after_mark;
            continue;
        }
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(*byte),
            _ => pieces.push(Piece::Text(vec![*byte])),
        }
        word = after_byte;
    }
    pieces
}

/// The mark that `text` starts with, and what follows it.
fn mark_at_start(text: &[u8]) -> Option<(Piece, &[u8])> {
    let rest = text.strip_prefix(b"{")?;
    let end = rest
        .iter()
        .take(MAX_MARK_BYTES - 1)
        .position(|byte| *byte == b'}')?;
    let mark = Piece::of_mark(str::from_utf8(&rest[..end]).ok()?)?;
    Some((mark, &rest[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(command: &[&str], values: &[&str]) -> Vec<OsString> {
        let command: Vec<OsString> = command.iter().map(Into::into).collect();
        let task = Task {
            number: 7,
            values: values.iter().map(Into::into).collect(),
            attempts: 0,
        };
        Template::new(&command).fill(&task)
    }

    #[test]
    fn marks_are_filled_in_and_values_are_never_read_as_marks() {
        let command = ["p", "{2}", "--x={1}.{#}", "{}", "[{}]", "", "{{1}}"];
        let expected = [
            "p",
            "{1}",
            "--x=a b.7",
            "a b",
            "{1}",
            "[a b {1}]",
            "",
            "{a b}",
        ];
        assert_eq!(filled(&command, &["a b", "{1}"]), expected);
    }

    #[test]
    fn without_a_mark_the_values_are_appended() {
        let command = ["awk", "{print $1}", "{0}", "{x}"];
        assert_eq!(
            filled(&command, &["", "-b"]),
            ["awk", "{print $1}", "{0}", "{x}", "", "-b"]
        );
        assert_eq!(filled(&["echo", "{#}"], &["a"]), ["echo", "7"]);
    }

    #[test]
    fn a_mark_can_take_a_part_of_a_path() {
        let command = ["{.}", "{/}", "{1/.}", "{//}"];
        assert_eq!(
            filled(&command, &["a.d/b.c.gz"]),
            ["a.d/b.c", "b.c.gz", "b.c", "a.d"]
        );
        assert_eq!(filled(&command, &["b"]), ["b", "b", "b", "."]);
        assert_eq!(filled(&command, &["/b"]), ["/b", "b", "b", "/"]);
    }
}
