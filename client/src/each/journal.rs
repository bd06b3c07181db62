//! The format of `tasks.jsonl`, which has a line for each attempt that has ended.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;

use rollcall_launcher::Outcome;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::sweep_event::TaskAttempt;

const VERSION: u32 = 1;
/// This is above what the kernel takes as a command's arguments, even once they are escaped.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// Why a journal cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum JournalError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0} is no record of a task; remove that line, and its task runs again")]
    Damaged(u64),
    #[error("a later release has written it, in version {0} of the format")]
    LaterVersion(u32),
}

/// Stands for a command with its values. Unlike JSON's texts, it tells all bytes apart.
type Key = [u8; 16];

/// Makes the keys of one command's tasks.
#[derive(Clone)]
pub(super) struct Keys(Sha256);

impl Keys {
    /// `command` is as the user wrote it, with its marks.
    pub(super) fn of_command(command: &[OsString]) -> Self {
        let mut hash = Sha256::new();
        add_words(&mut hash, command);
        Self(hash)
    }

    fn of_task(&self, values: &[OsString]) -> Key {
        let mut hash = self.0.clone();
        add_words(&mut hash, values);
        let mut key = Key::default();
        key.copy_from_slice(&hash.finalize()[..size_of::<Key>()]);
        key
    }
}

fn add_words(hash: &mut Sha256, words: &[OsString]) {
    hash.update(format!("{}\0", words.len()));
    for word in words {
        hash.update(word.as_bytes());
        hash.update([0]);
    }
}

#[derive(Serialize)]
struct WrittenLine<'a> {
    version: u32,
    task: u64,
    values: Vec<Cow<'a, str>>,
    node: &'a str,
    outcome: Outcome,
    code: Option<u8>,
    seconds: f64,
    attempt: u32,
    key: String,
}

/// What a sweep that is resumed needs of a line.
#[derive(Deserialize)]
struct ReadLine {
    outcome: String,
    code: Option<u8>,
    key: String,
}

/// All that every version of the format has in common.
#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// The line of an attempt, with its line feed.
pub(super) fn line_of(attempt: &TaskAttempt, keys: &Keys) -> io::Result<Vec<u8>> {
    let key = u128::from_be_bytes(keys.of_task(&attempt.values));
    let mut line = serde_json::to_vec(&WrittenLine {
        version: VERSION,
        task: attempt.task,
        values: attempt
            .values
            .iter()
            .map(|value| value.to_string_lossy())
            .collect(),
        node: &attempt.node,
        outcome: attempt.outcome,
        code: attempt.code,
        seconds: attempt.duration.as_millis() as f64 / 1000.0,
        attempt: attempt.attempt,
        key: format!("{key:032x}"),
    })?;
    line.push(b'\n');
    Ok(line)
}

/// The tasks that have succeeded before.
pub(super) struct Successes {
    keys: Keys,
    /// A list may have the same values twice, and both must then succeed.
    counts: HashMap<Key, u32>,
}

/// What a journal holds.
pub(super) struct Recorded {
    pub(super) successes: Successes,
    /// The length of the journal without a last line that was torn as it was written.
    pub(super) whole_bytes: u64,
    /// Whether the last whole line lacks its line feed.
    pub(super) lacks_line_feed: bool,
}

impl Successes {
    /// Uses up one success of a task with these values, and returns whether there was one.
    pub(super) fn take(&mut self, values: &[OsString]) -> bool {
        if self.counts.is_empty() {
            return false;
        }
        match self.counts.get_mut(&self.keys.of_task(values)) {
            Some(count @ 1..) => {
                *count -= 1;
                true
            }
            _ => false,
        }
    }
}

pub(super) fn read(mut journal: impl BufRead, keys: Keys) -> Result<Recorded, JournalError> {
    let counts = HashMap::new();
    let mut recorded = Recorded {
        successes: Successes { keys, counts },
        whole_bytes: 0,
        lacks_line_feed: false,
    };
    let mut bad_line_number = None;
    let mut line = Vec::new();
    for line_number in 1.. {
        line.clear();
        if (&mut journal)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?
            == 0
        {
            break;
        }
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start_matches('\u{feff}').trim();
        match bad_line_number {
            Some(_) if text.is_empty() => {}
            Some(number) => return Err(JournalError::Damaged(number)),
            None if text.is_empty() || add_line(text, &mut recorded.successes)? => {
                recorded.whole_bytes += line.len() as u64;
                recorded.lacks_line_feed = !line.ends_with(b"\n");
            }
            // A write that is cut short leaves the start of an object, or a file system's zeros.
            None if text.starts_with(['{', '\0']) => bad_line_number = Some(line_number),
            None => return Err(JournalError::Damaged(line_number)),
        }
    }
    Ok(recorded)
}

/// Returns whether the line is whole.
fn add_line(text: &str, successes: &mut Successes) -> Result<bool, JournalError> {
    let Ok(Header { version }) = serde_json::from_str(text) else {
        return Ok(false);
    };
    if version > VERSION {
        return Err(JournalError::LaterVersion(version));
    }
    // A whole line that another program has written names no command, and so spares no task.
    if let Ok(line) = serde_json::from_str::<ReadLine>(text)
        && let Ok(key) = u128::from_str_radix(&line.key, 16)
        && line.outcome == "exited"
        && line.code == Some(0)
    {
        *successes.counts.entry(key.to_be_bytes()).or_default() += 1;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is version 1 of the format, for the command `train {}`. It must stay readable.
    const SUCCEEDED: &str = r#"{"version":1,"task":1,"values":["a"],"node":"n1","outcome":"exited","code":0,"seconds":1.5,"attempt":1,"key":"34b704dbd3b4a185d93ba347ae5174e1"}"#;

    fn read_as(command: &[&str], text: &str) -> Result<Recorded, JournalError> {
        let command: Vec<OsString> = command.iter().map(Into::into).collect();
        read(text.as_bytes(), Keys::of_command(&command))
    }

    fn recorded(text: &str) -> Result<Recorded, JournalError> {
        read_as(&["train", "{}"], text)
    }

    #[test]
    fn a_success_spares_one_task_with_the_same_command_and_values() {
        let failed = SUCCEEDED.replace(r#""code":0"#, r#""code":1"#);
        let text = format!("\u{feff}{failed}\r\n\r\n{SUCCEEDED}\r\n");
        let mut successes = recorded(&text).unwrap().successes;
        assert!(!successes.take(&["b".into()]));
        assert!(successes.take(&["a".into()]));
        assert!(!successes.take(&["a".into()]));

        let mut of_another_command = read_as(&["train", "-v", "{}"], &text).unwrap().successes;
        assert!(!of_another_command.take(&["a".into()]));
    }

    #[test]
    fn a_last_line_may_be_torn_anywhere() {
        for length in 1..SUCCEEDED.len() {
            let found = recorded(&format!("{SUCCEEDED}\n{}", &SUCCEEDED[..length])).unwrap();
            assert_eq!(found.whole_bytes, SUCCEEDED.len() as u64 + 1);
            assert!(!found.lacks_line_feed);
        }
        assert!(recorded(SUCCEEDED).unwrap().lacks_line_feed);
        assert_eq!(recorded("\0\0\0").unwrap().whole_bytes, 0);
    }

    #[test]
    fn other_damage_and_a_later_version_are_refused() {
        let refusal = |text: &str| recorded(text).err().unwrap().to_string();
        assert!(refusal(&format!("{{\"ver\n{SUCCEEDED}\n")).starts_with("line 1 is no record"));
        assert!(refusal("my notes\n").starts_with("line 1 is no record"));
        assert!(refusal(r#"{"version":2}"#).contains("version 2"));
    }
}
