//! Splits the end of the command line into the command and the sources of its values.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use rollcall_client::each::Values;
use rollcall_support::file::read_limited;
use rollcall_support::os::error_text;
use rollcall_support::slow_file::{USUAL_TIMEOUT, read_named};

use crate::failure::Failure;
use crate::terminal::tell;

pub(super) const VALUES_FOLLOW: &str = ":::";
const FILES_FOLLOW: &str = "::::";
/// With these, GNU parallel pairs two lists in place of combining them.
const LINKED_LISTS: [&str; 2] = [":::+", "::::+"];

pub(super) struct CommandLine<'a> {
    pub(super) command: &'a [OsString],
    /// The words from the first separator on.
    sources: &'a [OsString],
}

pub(super) fn is_separator(word: &OsString) -> bool {
    word == VALUES_FOLLOW || word == FILES_FOLLOW || is_linking(word)
}

fn is_linking(word: &OsString) -> bool {
    LINKED_LISTS.iter().any(|separator| word == separator)
}

impl<'a> CommandLine<'a> {
    pub(super) fn split(words: &'a [OsString]) -> Result<Self, Failure> {
        if words.iter().any(is_linking) {
            let message = "lists cannot be linked with :::+; make each pair one value";
            return Err(Failure::Usage(message.into()));
        }
        let end = words.iter().position(is_separator).unwrap_or(words.len());
        let (command, sources) = words.split_at(end);
        if command.is_empty() {
            return Err(Failure::Usage(
                "the command is missing before the values".into(),
            ));
        }
        Ok(Self { command, sources })
    }

    pub(super) fn reads_input(&self) -> bool {
        self.sources.is_empty() || self.sources == [FILES_FOLLOW, "-"]
    }

    /// `has_nuls` says that NULs end the values on standard input. A sweep that `is_detached` reads
    /// all of that now, since its writer may not outlive the terminal.
    pub(super) fn values(&self, has_nuls: bool, is_detached: bool) -> Result<Values, Failure> {
        if self.reads_input() {
            if io::stdin().is_terminal() {
                tell(&["rollcall: reading values from the terminal, one on each line; Ctrl-D ends them".into()]);
            }
            let input: Box<dyn Read + Send> = if is_detached {
                let content = read_limited("-".as_ref()).map_err(|cause| {
                    Failure::Usage(format!("standard input: {}", error_text(&cause)))
                })?;
                Box::new(io::Cursor::new(content))
            } else {
                Box::new(io::stdin())
            };
            return Ok(if has_nuls {
                Values::nul_separated(input)
            } else {
                Values::lines(input)
            });
        }
        if has_nuls {
            let message = "--null is for standard input, and cannot be used with ::: or ::::";
            return Err(Failure::Usage(message.into()));
        }

        let mut lists = Vec::new();
        for source in self.sources.chunk_by(|_, next| !is_separator(next)) {
            match source {
                [separator, values @ ..] if separator == VALUES_FOLLOW => {
                    lists.push(values.to_vec())
                }
                [_] => return Err(Failure::Usage("a file must follow ::::".into())),
                _ => {
                    for path in &source[1..] {
                        lists.push(values_in(Path::new(path))?);
                    }
                }
            }
        }
        Ok(Values::combinations(lists))
    }
}

fn values_in(path: &Path) -> Result<Vec<OsString>, Failure> {
    match read_named(path, USUAL_TIMEOUT) {
        Ok(content) => Ok(Values::in_file(&content)),
        Err(cause) => Err(Failure::Usage(format!(
            "{}: {}",
            path.display(),
            error_text(&cause)
        ))),
    }
}
