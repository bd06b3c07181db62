//! Turns names into a node set.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::name::{MAX_DIGITS, digit_count};

/// A short list that [`expand`](super::expand()) turns into these names, each once. Names are
/// folded on their last number.
///
/// ```
/// use rollcall_schemas::nodeset;
///
/// assert_eq!(nodeset::fold(["n3", "login", "n1", "n2", "n7"]), "n[1-3,7],login");
/// ```
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    fold_if_suffix(names, |_| true)
}

/// As [`fold`], but only numbers that end a name become ranges, because Slurm 22.05 reads nothing
/// after a bracket.
pub fn fold_for_slurm<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    fold_if_suffix(names, str::is_empty)
}

/// Folds the names that share a key into one node set each, so that a message about many nodes
/// can be printed once. The sets come in the order in which their keys first appear.
///
/// ```
/// use rollcall_schemas::nodeset;
///
/// let states = [("n1", "up"), ("n2", "up"), ("n3", "down")];
/// let folded = nodeset::fold_by(states.into_iter());
/// assert_eq!(folded, [("n[1-2]".to_owned(), "up"), ("n3".to_owned(), "down")]);
/// ```
pub fn fold_by<'a, K: Hash + Eq + Clone>(
    named: impl Iterator<Item = (&'a str, K)>,
) -> Vec<(String, K)> {
    let mut groups: Vec<(Vec<&str>, K)> = Vec::new();
    let mut index_by_key = HashMap::new();
    for (name, key) in named {
        let index = *index_by_key.entry(key.clone()).or_insert(groups.len());
        match groups.get_mut(index) {
            Some((names, _)) => names.push(name),
            None => groups.push((vec![name], key)),
        }
    }
    groups
        .into_iter()
        .map(|(names, key)| (fold(names), key))
        .collect()
}

/// A name, cut around its last number.
struct NumberedName<'a> {
    prefix: &'a str,
    number: &'a str,
    suffix: &'a str,
}

/// Names that differ only in their last number. A name that is not folded has no numbers here.
#[derive(Default)]
struct Family<'a> {
    prefix: &'a str,
    numbers: Vec<&'a str>,
    suffix: &'a str,
}

/// Consecutive numbers, each as it is written in its name.
struct Run<'a> {
    first: &'a str,
    last: &'a str,
}

/// Folds the names for which `allows_suffix` accepts the text after the last number.
fn fold_if_suffix<'a>(
    names: impl IntoIterator<Item = &'a str>,
    allows_suffix: fn(&str) -> bool,
) -> String {
    let mut seen = HashSet::new();
    let mut families: Vec<Family<'_>> = Vec::new();
    let mut index_by_affixes = HashMap::new();
    for name in names {
        if !seen.insert(name) {
            continue;
        }
        match split_at_last_number(name) {
            Some(NumberedName {
                prefix,
                number,
                suffix,
            }) if allows_suffix(suffix) => {
                let index = *index_by_affixes
                    .entry((prefix, suffix))
                    .or_insert(families.len());
                if index == families.len() {
                    families.push(Family {
                        prefix,
                        numbers: Vec::new(),
                        suffix,
                    });
                }
                families[index].numbers.push(number);
            }
            _ => families.push(Family {
                prefix: name,
                ..Family::default()
            }),
        }
    }
    let patterns: Vec<String> = families.into_iter().map(Family::into_pattern).collect();
    patterns.join(",")
}

fn split_at_last_number(name: &str) -> Option<NumberedName<'_>> {
    let end = name.rfind(|c: char| c.is_ascii_digit())? + 1;
    let prefix = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
    let number = &name[prefix.len()..end];
    // A name with a colon may be an IPv6 address, whose digits are not a count.
    if number.len() > MAX_DIGITS || name.contains(':') {
        return None;
    }
    Some(NumberedName {
        prefix,
        number,
        suffix: &name[end..],
    })
}

impl Family<'_> {
    fn into_pattern(self) -> String {
        let Self {
            prefix,
            numbers,
            suffix,
        } = self;
        match numbers[..] {
            [] => prefix.to_owned(),
            [number] => [prefix, number, suffix].concat(),
            _ => format!("{prefix}[{}]{suffix}", fold_numbers(numbers)),
        }
    }
}

fn fold_numbers(mut numbers: Vec<&str>) -> String {
    numbers.sort_unstable_by_key(|number| (number.len(), *number));
    let mut runs: Vec<Run<'_>> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            Some(run) if run.is_continued_by(number) => run.last = number,
            _ => runs.push(Run {
                first: number,
                last: number,
            }),
        }
    }
    let ranges: Vec<String> = runs.iter().map(Run::to_range).collect();
    ranges.join(",")
}

impl Run<'_> {
    /// A run's first number fixes its width. So 09 may be followed by 10, but 9 not by 010.
    fn is_continued_by(&self, number: &str) -> bool {
        let next = self.last.parse::<u64>().unwrap_or_default() + 1;
        let width = self.first.len().max(digit_count(next));
        number.parse() == Ok(next) && number.len() == width
    }

    fn to_range(&self) -> String {
        if self.first == self.last {
            self.first.into()
        } else {
            format!("{}-{}", self.first, self.last)
        }
    }
}
