//! One line of the formats that have a node set and then some words: plain, PBS, Torque, genders.

use super::format::HostFormat;
use crate::hosts::error::HostError;
use crate::hosts::evaluate::Evaluator;
use crate::hosts::host::Host;
use crate::hosts::labels::LineLabels;

/// The options that limit a host's slots, and that no other format would use as an attribute.
const SLOTS_KEYS: [&str; 4] = ["slots", "max_slots", "max-slots", "slots-max"];
/// These options limit the slots too, but are common words.
const AMBIGUOUS_SLOTS_KEYS: [&str; 2] = ["count", "cpu"];
/// The options of Open MPI, MPICH and PVM that say nothing of what a host can take.
const IGNORED_KEYS: [&str; 14] = [
    "user", "username", "port", "ifhn", "binding", "sp", "lo", "so", "dx", "ep", "bx", "wd", "ip",
    "id",
];
const MAX_LABELS: usize = 256;
const MAX_LABEL_BYTES: usize = 4096;

pub(super) struct Line<'a> {
    /// The line's number, from 1.
    pub(super) number: usize,
    /// The line as it was written, without its comment.
    pub(super) written: &'a str,
    /// The line with one space between words, and none within a node set or an option.
    pub(super) text: String,
}

/// What a word of a line means.
enum Item<'a> {
    Nodeset(&'a str),
    /// A limit on slots. Of several, the lowest holds.
    SlotLimit(u32),
    /// Torque's number of processors. Of several, the last holds.
    Processors(u32),
    Label {
        name: &'a str,
        value: &'a str,
    },
    Ignored,
}

impl<'a> Line<'a> {
    pub(super) fn new(number: usize, written: &'a str) -> Self {
        let text = split_options_at_commas(close_gaps(written));
        Self {
            number,
            written,
            text: text.trim_end_matches([',', ' ']).into(),
        }
    }

    pub(super) fn first_word(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    pub(super) fn later_words(&self) -> impl Iterator<Item = &str> {
        self.text.split(' ').skip(1)
    }

    /// The hosts of the line, with the slot limit and the labels that it gives them.
    pub(super) fn hosts(
        &self,
        format: HostFormat,
        evaluator: &mut Evaluator<'_>,
    ) -> Result<Vec<Host>, HostError> {
        // To PVM, `*` sets defaults, and `&` marks a host that is not to be started.
        if self.first_word() == "*" || self.text.starts_with('&') {
            return Ok(Vec::new());
        }

        let mut hosts = Vec::new();
        let mut slot_limit = None;
        let mut labels = Vec::new();
        for item in self.items(format) {
            match item? {
                Item::Nodeset(set) => hosts.extend(evaluator.evaluate(set)?),
                Item::SlotLimit(limit) => slot_limit = Some(limit.min(slot_limit.unwrap_or(limit))),
                Item::Processors(count) => slot_limit = Some(count),
                Item::Label { name, value } => labels.push((name.to_owned(), value.to_owned())),
                Item::Ignored => {}
            }
        }
        // A group or a difference may well be empty.
        if hosts.is_empty() && !self.text.contains(['@', '!']) {
            return Err(HostError::entry(&self.text, "the line names no host"));
        }
        if labels.len() > MAX_LABELS {
            let cause = format!("it has more than the limit of {MAX_LABELS} attributes");
            return Err(HostError::entry(&self.text, cause));
        }

        let labels = LineLabels::from(labels);
        for host in &mut hosts {
            if let Some(limit) = slot_limit {
                host.limit_slots(limit);
            }
            host.labels.add(&labels);
        }
        Ok(hosts)
    }

    fn items(&self, format: HostFormat) -> impl Iterator<Item = Result<Item<'_>, HostError>> {
        let first = Some(self.first_word()).filter(|word| !word.is_empty());
        let first = first.map(move |word| parse_word(word, format, Position::First));
        // Only in a plain file is a later word with commas one node set. Elsewhere it is a list.
        let separates = move |c| c == ',' && format != HostFormat::Plain;
        let later = self
            .later_words()
            .flat_map(move |word| word.split(separates))
            .filter(|word| !word.is_empty())
            .map(move |word| parse_word(word, format, Position::Later));
        first.into_iter().chain(later)
    }
}

/// Where a word stands in its line.
#[derive(Clone, Copy)]
enum Position {
    First,
    Later,
}

fn parse_word(word: &str, format: HostFormat, position: Position) -> Result<Item<'_>, HostError> {
    use HostFormat::{Genders, Torque};

    if word.bytes().all(|byte| byte.is_ascii_digit()) {
        let cause = "a number is no host; for a slot limit, write slots=N";
        return Err(HostError::entry(word, cause));
    }
    match (format, position, key(word).as_deref()) {
        (Torque, Position::First, None) => Ok(Item::Nodeset(without_time_sharing_mark(word))),
        (Torque, _, Some("np")) => Ok(Item::Processors(parse_count(word)?)),
        (Torque, _, Some("gpus")) => Ok(Item::Ignored),
        (Torque | Genders, Position::Later, _) => {
            if word.len() > MAX_LABEL_BYTES {
                let cause = format!("it is longer than the limit of {MAX_LABEL_BYTES} bytes");
                return Err(HostError::entry(word, cause));
            }
            let (name, value) = word.split_once('=').unwrap_or((word, "true"));
            Ok(Item::Label { name, value })
        }
        (_, _, None) => Ok(Item::Nodeset(without_user(word))),
        (_, _, Some(key)) if limits_slots(key) => Ok(Item::SlotLimit(parse_count(word)?)),
        (_, _, Some(key)) if IGNORED_KEYS.contains(&key) => Ok(Item::Ignored),
        _ => Err(HostError::entry(
            word,
            "unknown option; did you mean slots=N?",
        )),
    }
}

/// Torque marks a time-shared node as `n1:ts`.
fn without_time_sharing_mark(word: &str) -> &str {
    let unmarked = word.strip_suffix(":ts").or(word.strip_suffix(":TS"));
    unmarked.unwrap_or(word)
}

/// Open MPI takes `user@host`. An `@` that starts a group, or that follows `ssh://`, stays.
fn without_user(word: &str) -> &str {
    match word.split_once('@') {
        Some((user, host)) if !user.is_empty() && !user.contains([',', '!', '&', ':']) => host,
        _ => word,
    }
}

/// The key of a word `key=value`, in lower case.
fn key(word: &str) -> Option<String> {
    word.split_once('=').map(|(key, _)| key.to_lowercase())
}

fn limits_slots(key: &str) -> bool {
    SLOTS_KEYS.contains(&key) || AMBIGUOUS_SLOTS_KEYS.contains(&key)
}

/// Whether `word` is an option of Open MPI, MPICH or PVM.
pub(super) fn is_mpi_option(word: &str) -> bool {
    key(word).is_some_and(|key| limits_slots(&key) || IGNORED_KEYS.contains(&key.as_str()))
}

/// Whether `word` is `slots=N` or the like. One typing error is allowed for, so that the error is
/// reported and not taken for an attribute.
pub(super) fn is_slots_option(word: &str) -> bool {
    // This is asked of every word of a file, and most are told apart at a glance.
    let has_letters = |letter: char| word.contains([letter, letter.to_ascii_uppercase()]);
    if !has_letters('s') || !(has_letters('l') || has_letters('o')) {
        return false;
    }
    let Some(key) = key(word) else {
        return false;
    };
    let is_near = |known: &&str| strsim::damerau_levenshtein(&key, known) <= 1;
    SLOTS_KEYS.iter().any(is_near)
}

/// Whether `word` is Torque's `np=N`.
pub(super) fn is_np_option(word: &str) -> bool {
    key(word).as_deref() == Some("np")
}

/// The number in `key=N`.
pub(super) fn parse_count(word: &str) -> Result<u32, HostError> {
    let (_, value) = word.split_once('=').unwrap_or_default();
    value
        .parse()
        .map_err(|_| HostError::entry(word, "expected a whole number"))
}

/// Leaves one space between words, and none inside brackets or around `=`, `,`, `!` and `:`.
fn close_gaps(line: &str) -> String {
    const JOINERS: [char; 3] = ['=', ',', '!'];

    let mut closed = String::with_capacity(line.len());
    let mut in_brackets = false;
    for word in line.split_whitespace() {
        // Two colons are the start or the end of an IPv6 address, which joins nothing.
        let follows_colon = closed.ends_with(':') && !closed.ends_with("::");
        let starts_with_colon = word.starts_with(':') && !word.starts_with("::");
        let is_joined = in_brackets
            || follows_colon
            || starts_with_colon
            || closed.ends_with(JOINERS)
            || word.starts_with(JOINERS);
        if !is_joined && !closed.is_empty() {
            closed.push(' ');
        }
        closed.push_str(word);
        if let Some(last_bracket) = word.rfind(['[', ']']) {
            in_brackets = word[last_bracket..].starts_with('[');
        }
    }
    closed
}

/// In a line with a slot limit, as in `n1,slots=2`, a comma before or between the options is only a
/// space. This makes it one.
fn split_options_at_commas(line: String) -> String {
    let mut words = line.split([' ', ',']);
    if !words.any(|word| is_slots_option(word) || is_np_option(word)) {
        return line;
    }
    let up_to_first_value = line.split('=').next().unwrap_or_default();
    let options_start = up_to_first_value.rfind([' ', ',']).unwrap_or(0);
    let (hosts, options) = line.split_at(options_start);
    format!("{hosts}{}", options.replace(',', " "))
}
