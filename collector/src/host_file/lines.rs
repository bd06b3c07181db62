//! The formats in which a line is a node set and some words.

use std::collections::HashMap;

use super::{HostFormat, at_line};
use crate::host::{Host, HostError};
use crate::host_list::lesser;

const SLOT_KEYS: [&str; 6] = [
    "slots",
    "max_slots",
    "max-slots",
    "slots-max",
    "count",
    "cpu",
];
/// Those of Open MPI, MPICH and PVM that say nothing of what a host can take.
const OTHER_KEYS: [&str; 14] = [
    "user", "username", "port", "ifhn", "binding", "sp", "lo", "so", "dx", "ep", "bx", "wd", "ip",
    "id",
];
const MAX_LABELS: usize = 256;

pub(super) struct Line {
    number: usize,
    /// With no space around `=`, or after a comma or a colon.
    text: String,
}

fn key(word: &str) -> Option<String> {
    word.split_once('=').map(|(key, _)| key.to_lowercase())
}

fn is_option(word: &str) -> bool {
    key(word).is_some_and(|key| SLOT_KEYS.contains(&&*key) || OTHER_KEYS.contains(&&*key))
}

/// A limit on slots, or a misspelt one.
fn is_slots(word: &str) -> bool {
    key(word).is_some_and(|key| {
        SLOT_KEYS[..4]
            .iter()
            .any(|known| strsim::damerau_levenshtein(&key, known) <= 1)
    })
}

fn is_np(word: &str) -> bool {
    key(word).is_some_and(|key| key == "np")
}

fn count(word: &str) -> Result<u32, HostError> {
    let number = word
        .split_once('=')
        .and_then(|(_, number)| number.parse().ok());
    number.ok_or_else(|| HostError::entry(word, "expected a whole number"))
}

/// What the lines of a file are, or why that cannot be told.
pub(super) fn format<'a>(lines: &'a [Line]) -> Result<HostFormat, HostError> {
    let later = || {
        lines
            .iter()
            .flat_map(|line| line.words().into_iter().skip(1))
    };
    if later().any(is_np)
        || lines
            .iter()
            .any(|line| line.words()[0].to_lowercase().ends_with(":ts"))
    {
        return Ok(HostFormat::Torque);
    }
    if later().any(is_slots) {
        return Ok(HostFormat::Plain);
    }
    if later().flat_map(|word| word.split(',')).any(|word| {
        word.contains('=') && (!is_option(word) || word.starts_with("cpu=") && count(word).is_err())
    }) {
        return Ok(HostFormat::Genders);
    }
    // A second word that is unlike a host is an attribute, if it is on several lines, or in a list with a bare word.
    let is_bare = |word: &str| !word.contains(|c: char| c.is_ascii_digit() || ".=@[".contains(c));
    let pairs: Vec<_> = lines
        .iter()
        .filter_map(|line| Some((line, <[&str; 2]>::try_from(line.words()).ok()?[1])))
        .collect();
    let mut seen = HashMap::<String, &String>::new();
    let stem = |name: &str| {
        name.split(|c: char| !c.is_alphabetic())
            .next()
            .map(str::to_lowercase)
    };
    let is_attributes = |&(line, word): &(&'a Line, &str)| {
        let is_host =
            |item: &str| item.contains(['.', ':', '@', '[', '=']) || stem(item) == stem(&line.text);
        let is_repeated = *seen.entry(word.to_string()).or_insert(&line.text) != &line.text;
        !word.split(',').any(is_host)
            && (is_repeated || word.contains(',') && word.split(',').any(is_bare))
    };
    if pairs.iter().any(is_attributes) {
        return Ok(HostFormat::Genders);
    }
    if let Some((line, word)) = pairs.iter().find(|(_, word)| is_bare(word)) {
        let cause = format!(
            "'{word}' may be a host or an attribute; put a comma between hosts, or give --hostfile-format plain or genders"
        );
        return Err(at_line(line.number)(HostError::entry(&line.text, cause)));
    }
    Ok(if counts_slots(lines) {
        HostFormat::Pbs
    } else {
        HostFormat::Plain
    })
}

/// In a file with a line a slot, each host's lines stand together, and most hosts have several.
fn counts_slots(lines: &[Line]) -> bool {
    let runs: Vec<_> = lines.chunk_by(|a, b| a.text == b.text).collect();
    let hosts: HashMap<_, _> = runs.iter().map(|run| (&run[0].text, run.len())).collect();
    let is_name = |text: &str| !text.contains([' ', ',', '[', '@', ':']);
    hosts.len() == runs.len()
        && hosts.keys().all(|text| is_name(text))
        && 2 * hosts.values().filter(|count| **count > 1).count() >= hosts.len().max(1)
}

impl Line {
    pub(super) fn new(text: &str, number: usize) -> Self {
        let mut tight = String::with_capacity(text.len());
        let mut in_brackets = false;
        for word in text.split_whitespace() {
            let is_joined = in_brackets
                || tight.is_empty()
                || tight.ends_with(['=', ',', '!'])
                || word.starts_with(['=', ',', '!'])
                || tight.ends_with(':') && !tight.ends_with("::")
                || word.starts_with(':') && !word.starts_with("::");
            tight.extend([if is_joined { "" } else { " " }, word]);
            in_brackets = word
                .rfind(['[', ']'])
                .map_or(in_brackets, |place| word[place..].starts_with('['));
        }
        // Beside a limit, a comma only stands between words.
        if tight
            .split([' ', ','])
            .any(|word| is_slots(word) || is_np(word))
        {
            let option = tight
                .find('=')
                .and_then(|place| tight[..place].rfind([' ', ',']))
                .unwrap_or(0);
            tight = format!("{}{}", &tight[..option], tight[option..].replace(',', " "));
        }
        Self {
            number,
            text: tight.trim_end_matches([',', ' ']).into(),
        }
    }

    /// Never empty.
    fn words(&self) -> Vec<&str> {
        self.text.split(' ').collect()
    }

    pub(super) fn hosts(
        &self,
        format: HostFormat,
        expand: &mut dyn FnMut(&str) -> Result<Vec<Host>, HostError>,
    ) -> Result<Vec<Host>, HostError> {
        let (mut hosts, mut slot_limit, mut labels) = (Vec::new(), None, Vec::new());
        // To PVM, `*` sets defaults, and `&` marks a host that is not to be started.
        if self.text.starts_with('&') || self.words()[0] == "*" {
            return Ok(hosts);
        }
        let words = self.words();
        let items = words.iter().enumerate().flat_map(|(place, word)| {
            let is_list = place > 0 && format != HostFormat::Plain;
            word.split(move |c| is_list && c == ',')
                .filter(|item| !item.is_empty())
                .map(move |item| (place, item))
        });
        for (place, word) in items {
            match (format, key(word)) {
                (_, None) if word.bytes().all(|byte| byte.is_ascii_digit()) => {
                    return Err(HostError::entry(
                        word,
                        "a number is no host; for a slot limit, write slots=N",
                    ));
                }
                (HostFormat::Torque, None) if place == 0 => hosts.extend(expand(
                    word.strip_suffix(":ts")
                        .or(word.strip_suffix(":TS"))
                        .unwrap_or(word),
                )?),
                (HostFormat::Torque, Some(key)) if key == "np" => slot_limit = Some(count(word)?),
                (HostFormat::Torque, Some(key)) if key == "gpus" => {}
                (HostFormat::Torque | HostFormat::Genders, _) if place > 0 => {
                    labels.push(word.split_once('=').unwrap_or((word, "true")))
                }
                // Open MPI takes `user@host`.
                (_, None) => hosts.extend(expand(
                    word.split_once('@')
                        .filter(|(user, _)| {
                            !user.is_empty() && !user.contains([',', '!', '&', ':'])
                        })
                        .map_or(word, |(_, host)| host),
                )?),
                (_, Some(key)) if SLOT_KEYS.contains(&&*key) => {
                    slot_limit = lesser(slot_limit, Some(count(word)?))
                }
                _ if is_option(word) => {}
                _ => {
                    return Err(HostError::entry(
                        word,
                        "unknown option; did you mean slots=N?",
                    ));
                }
            }
        }
        if hosts.is_empty() && !self.text.contains(['@', '!']) {
            return Err(HostError::entry(&self.text, "the line names no host"));
        }
        if labels.len() > MAX_LABELS {
            return Err(HostError::entry(
                &self.text,
                format!("it has more than the limit of {MAX_LABELS} attributes"),
            ));
        }
        for host in &mut hosts {
            host.slot_limit = lesser(host.slot_limit, slot_limit);
            host.labels = labels
                .iter()
                .map(|(name, value)| ((*name).into(), value.replace("%n", host.name())))
                .collect();
        }
        Ok(hosts)
    }
}
