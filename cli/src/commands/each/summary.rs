//! The lines at the end of a sweep: what has failed, and how to run that again.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use rollcall_client::each::{SweepReport, TaskAttempt};
use rollcall_client::run::{Outcome, Signal};
use rollcall_schemas::nodeset::fold;
use rollcall_support::text::{counted, excerpt};

use super::news::{describe, name_of};
use super::sources::{VALUES_FOLLOW, is_separator};
use crate::hints::quoted;
use crate::terminal::rounded;

/// So many failed tasks get a line each, and so many commands are given to run them again.
const SHOWN_FAILURES: usize = 5;
/// A longer command is no help to a person.
const MAX_COMMAND_CHARS: usize = 1000;
const MAX_LIST_CHARS: usize = 200;
const SHELL_HINT: &str = "no shell reads the command; give its words one by one, or give a shell \
                          the value, as in: sh -c 'sort \"$1\" | head' sh {}";

/// What a hint needs to know of this process's command line.
pub(super) struct Rerun<'a> {
    pub(super) command: &'a [OsString],
    /// How many words at its end give the values.
    pub(super) words_of_values: usize,
    pub(super) reads_input: bool,
    pub(super) logs: Option<&'a Path>,
    pub(super) is_resumed: bool,
    /// Whether it has `--retries` alone, which GNU parallel takes for a request to retry.
    pub(super) retries_nothing: bool,
}

pub(super) fn lines(report: &SweepReport, time: Duration, rerun: &Rerun<'_>) -> Vec<String> {
    let progress = &report.progress;
    let has_run_any = progress.succeeded + progress.failed + progress.skipped > 0;
    // Whoever has closed the pipe, as `head` does, has all that they want.
    if !has_run_any || report.exit_code == Signal::PIPE.exit_code() {
        let is_empty = report.exit_code == 0;
        return Vec::from_iter(
            is_empty.then(|| "rollcall: there is no task: the list is empty".into()),
        );
    }

    let mut lines = vec![format!("{}, in {}", totals(report), rounded(time))];
    if !report.set_aside.is_empty() {
        let names: Vec<String> = report.set_aside.iter().map(name_of).collect();
        let names = fold(names.iter().map(String::as_str));
        lines.push(format!("set aside: {}", excerpt(&names, MAX_LIST_CHARS)));
    }
    if progress.failed > SHOWN_FAILURES as u64 {
        let mut numbers = excerpt(&ranges_of(&report.failures), MAX_LIST_CHARS);
        if progress.failed > report.failures.len() as u64 {
            numbers += " and more";
        }
        lines.push(format!("failed: tasks {numbers}"));
    }
    for attempt in report.failures.iter().take(SHOWN_FAILURES) {
        lines.push(format!("failed: {}", describe(attempt)));
    }
    if progress.failed > 0 && rerun.retries_nothing {
        lines.push(
            "--retries is for lost nodes; --retry-on any retries a task's own failure".into(),
        );
    }
    if progress.left() != Some(0) || progress.failed > 0 {
        lines.extend(rerun.hint(report));
    }
    lines
        .iter()
        .map(|line| format!("rollcall: {line}"))
        .collect()
}

fn totals(report: &SweepReport) -> String {
    let progress = &report.progress;
    let mut text = format!("{} succeeded", counted(progress.succeeded, "task"));
    if progress.failed > 0 {
        text += &format!(", {} failed", progress.failed);
    }
    if progress.skipped > 0 {
        text += &format!(", {} had succeeded before", progress.skipped);
    }
    match progress.left() {
        Some(0) => {}
        Some(left) => text += &format!(", {left} not done"),
        None => text += ", the rest not done",
    }
    text
}

/// The tasks' numbers, as in `3,7-9`. They must be sorted.
fn ranges_of(attempts: &[TaskAttempt]) -> String {
    let mut ranges = Vec::new();
    for run in attempts.chunk_by(|one, next| next.task == one.task + 1) {
        match run {
            [first, .., last] => ranges.push(format!("{}-{}", first.task, last.task)),
            _ => ranges.push(run[0].task.to_string()),
        }
    }
    ranges.join(",")
}

impl Rerun<'_> {
    /// GNU parallel takes the whole command as one word, such as `'sort {} | head'`.
    fn is_written_for_a_shell(&self, report: &SweepReport) -> bool {
        let mut failures = report.failures.iter();
        self.command[0].to_string_lossy().contains(' ')
            && failures.any(|attempt| attempt.outcome == Outcome::NotLaunched)
    }

    fn hint(&self, report: &SweepReport) -> Vec<String> {
        if self.is_written_for_a_shell(report) {
            return vec![SHELL_HINT.into()];
        }
        let mut words: Vec<OsString> = std::env::args_os().collect();
        if self.logs.is_some() {
            if !self.is_resumed {
                words.insert(2, "--resume".into());
            }
            let input = if self.reads_input {
                " on the same input"
            } else {
                ""
            };
            // The shell has put such a path in place of `<(...)`.
            let names_a_pipe = words
                .iter()
                .any(|word| Path::new(word).starts_with("/dev/fd"));
            return vec![match command_line(&words).filter(|_| !names_a_pipe) {
                Some(line) => format!("to run what has not succeeded{input}: {line}"),
                None => format!(
                    "to run what has not succeeded, give the same command{input} with --resume"
                ),
            }];
        }

        words.truncate(words.len() - self.words_of_values);
        // In a shorter list the tasks get other numbers, and might overwrite other tasks' results.
        let has_number = self
            .command
            .iter()
            .any(|word| word.to_string_lossy().contains("{#}"));
        match commands_for_failures(&words, report).filter(|_| !has_number) {
            Some(commands) => commands
                .iter()
                .map(|line| format!("to run again: {line}"))
                .collect(),
            None => vec![
                "with --logs DIR, a sweep can be resumed to run only what has not succeeded".into(),
            ],
        }
    }
}

/// The commands that run just the failed tasks, if those are all that is left and a few will do.
/// `start` is the command line up to its values.
fn commands_for_failures(start: &[OsString], report: &SweepReport) -> Option<Vec<String>> {
    let is_all_listed = report.failures.len() as u64 == report.progress.failed;
    let has_nul_flag = start.iter().any(|word| word == "-0" || word == "--null");
    let mut all_values = report.failures.iter().flat_map(|attempt| &attempt.values);
    if report.progress.left() != Some(0)
        || !is_all_listed
        || has_nul_flag
        || all_values.any(is_separator)
    {
        return None;
    }

    // Tasks that differ only in their last value share a command.
    fn leading(attempt: &TaskAttempt) -> &[OsString] {
        &attempt.values[..attempt.values.len() - 1]
    }
    let mut commands = Vec::new();
    for alike in report
        .failures
        .chunk_by(|one, next| leading(one) == leading(next))
    {
        let mut words = start.to_vec();
        for value in leading(&alike[0]) {
            words.extend([VALUES_FOLLOW.into(), value.clone()]);
        }
        words.push(VALUES_FOLLOW.into());
        words.extend(
            alike
                .iter()
                .filter_map(|attempt| attempt.values.last().cloned()),
        );
        commands.push(command_line(&words)?);
    }
    (commands.len() <= SHOWN_FAILURES).then_some(commands)
}

/// `words` as a shell must be given them, unless that is too long or cannot be printed.
fn command_line(words: &[OsString]) -> Option<String> {
    let mut quoted_words = Vec::new();
    for word in words {
        let word = word
            .to_str()
            .filter(|word| !word.contains(char::is_control))?;
        quoted_words.push(quoted(word));
    }
    Some(quoted_words.join(" ")).filter(|line| line.len() <= MAX_COMMAND_CHARS)
}
