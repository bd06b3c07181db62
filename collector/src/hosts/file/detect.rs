//! Tells the format of a host file from its lines.

use std::collections::{HashMap, HashSet};

use super::format::HostFormat;
use super::line::{Line, is_mpi_option, is_np_option, is_slots_option, parse_count};
use super::{ansible, parallel, rankfile, report, slurm};
use crate::hosts::error::HostError;
use crate::hosts::groups::{parse_definition, without_comment};

/// The format of a file that has a syntax of its own, and is not made of [`Line`]s.
pub(super) fn format_with_own_syntax(text: &str) -> Option<HostFormat> {
    if report::is_report(text) {
        return Some(HostFormat::Report);
    }
    if text.trim_start().starts_with('<') {
        return Some(HostFormat::Wulfhosts);
    }
    if ansible::is_yaml(text) {
        return Some(HostFormat::Ansible);
    }
    for line in text.lines().map(without_comment) {
        if slurm::is_telltale(line) {
            return Some(HostFormat::Slurm);
        }
        if ansible::is_telltale(line) {
            return Some(HostFormat::Ansible);
        }
    }
    None
}

/// The format of a file with these lines. The surest signs are looked for first. A file that could
/// mean two things is refused.
pub(super) fn format_of(lines: &[Line<'_>]) -> Result<HostFormat, HostError> {
    if lines.iter().any(parallel::is_telltale) {
        return Ok(HostFormat::Parallel);
    }
    if lines.iter().any(|line| rankfile::host_in(line).is_some()) {
        return Ok(HostFormat::Rankfile);
    }
    if lines.iter().any(defines_a_group) {
        return Ok(HostFormat::Groups);
    }
    if lines.iter().any(is_torque) {
        return Ok(HostFormat::Torque);
    }
    if lines
        .iter()
        .flat_map(Line::later_words)
        .any(is_slots_option)
    {
        return Ok(HostFormat::Plain);
    }
    if lines.iter().any(has_attribute_with_value) || has_attributes_without_values(lines) {
        return Ok(HostFormat::Genders);
    }
    for line in lines {
        if let Some(word) = second_of_two_words(line)
            && is_plain_word(word)
        {
            let cause = format!(
                "'{word}' may be a host or an attribute; put a comma between hosts, or give \
                 --hostfile-format plain or genders"
            );
            return Err(HostError::entry(&line.text, cause).at_line(line.number));
        }
    }
    if has_a_line_per_slot(lines) {
        return Ok(HostFormat::Pbs);
    }
    Ok(HostFormat::Plain)
}

fn defines_a_group(line: &Line<'_>) -> bool {
    parse_definition(line.written).is_some()
}

fn is_torque(line: &Line<'_>) -> bool {
    line.later_words().any(is_np_option) || line.first_word().to_lowercase().ends_with(":ts")
}

/// Whether a line has a `name=value` that no MPI would take, such as `rack=a3` or `cpu=xeon`.
fn has_attribute_with_value(line: &Line<'_>) -> bool {
    let words = line.later_words().flat_map(|word| word.split(','));
    words.filter(|word| word.contains('=')).any(|word| {
        let names_a_cpu = word.starts_with("cpu=") && parse_count(word).is_err();
        names_a_cpu || !is_mpi_option(word)
    })
}

/// Whether the second word of some line holds attributes. It does if it is unlike a host, and
/// either stands on different lines, as in `n1 gpu` and `n2 gpu`, or is a list with a plain word.
fn has_attributes_without_values(lines: &[Line<'_>]) -> bool {
    let mut first_line_by_word = HashMap::new();
    for line in lines {
        let Some(word) = second_of_two_words(line) else {
            continue;
        };
        let first_line = *first_line_by_word.entry(word).or_insert(&line.text);
        let is_shared = *first_line != line.text;
        let is_list_of_words = word.contains(',') && word.split(',').any(is_plain_word);
        let has_host = word.split(',').any(|item| looks_like_a_host(item, line));
        if !has_host && (is_shared || is_list_of_words) {
            return true;
        }
    }
    false
}

fn second_of_two_words<'a>(line: &'a Line<'_>) -> Option<&'a str> {
    let (_, rest) = line.text.split_once(' ')?;
    (!rest.contains(' ')).then_some(rest)
}

/// Whether `word` has none of the digits and marks that most hosts have, as `head` or `gpu`.
fn is_plain_word(word: &str) -> bool {
    !word.contains(|c: char| c.is_ascii_digit() || ".=@[".contains(c))
}

/// Whether `word` has a host's punctuation, or starts with the same letters as its line does.
fn looks_like_a_host(word: &str, line: &Line<'_>) -> bool {
    word.contains(['.', ':', '@', '[', '=']) || leading_letters(word) == leading_letters(&line.text)
}

fn leading_letters(text: &str) -> String {
    let letters = text.split(|c: char| !c.is_alphabetic()).next();
    letters.unwrap_or_default().to_lowercase()
}

/// In a file with a line for each slot, each line is a bare name, each host's lines stand together,
/// and at least half of the hosts have several.
fn has_a_line_per_slot(lines: &[Line<'_>]) -> bool {
    let mut hosts = HashSet::new();
    let mut repeated_hosts = 0;
    for run in lines.chunk_by(|a, b| a.text == b.text) {
        let host = &run[0].text;
        let is_bare_name = !host.contains([' ', ',', '[', '@', ':']);
        let is_new = hosts.insert(host);
        if !is_bare_name || !is_new {
            return false;
        }
        if run.len() > 1 {
            repeated_hosts += 1;
        }
    }
    repeated_hosts > 0 && 2 * repeated_hosts >= hosts.len()
}
