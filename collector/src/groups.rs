//! Named groups of hosts, and the node sets that refer to them.

use std::collections::BTreeMap;

use rollcall_schemas::nodeset::{self, MAX_NAMES, NodesetError};
use rollcall_support::text::{decode, excerpt};

use crate::host::{Host, HostError};
use crate::host_list::HostList;

const MAX_DEPTH: usize = 32;

/// Names for node sets. `@name` in a node set stands for one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Groups(BTreeMap<String, String>);

/// A ClusterShell line, `name: nodeset`, without its comment.
pub(crate) fn definition(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once(':')?;
    let is_name = !name.trim().is_empty()
        && name
            .trim()
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c));
    // `n1: 4` is a slot limit, and `n1:ts` is Torque's.
    let first = rest
        .split_whitespace()
        .next()
        .unwrap_or_default()
        .trim_end_matches(',');
    let is_set = rest.starts_with(|c: char| c.is_whitespace() || c == '@')
        && first.parse::<u32>().is_err()
        || rest.is_empty();
    (is_name && is_set).then_some((name.trim(), rest.trim()))
}

impl Groups {
    /// Defines a group, unless there is one of that name. The set may refer to other groups.
    pub fn define(&mut self, name: &str, nodeset: &str) {
        self.0
            .entry(name.to_lowercase())
            .or_insert_with(|| nodeset.into());
    }

    /// Defines the groups in a ClusterShell file, where a group may have several lines. Lines that define none are
    /// skipped, and so are the samples that ClusterShell installs.
    pub fn read(&mut self, content: &[u8]) {
        let (text, mut own) = (decode(content), BTreeMap::<_, Vec<_>>::new());
        let definitions = text
            .lines()
            .filter_map(|line| definition(line.split('#').next().unwrap_or_default().trim()));
        for (name, nodeset) in definitions.filter(|(_, nodeset)| !nodeset.starts_with("example")) {
            own.entry(name.to_lowercase()).or_default().push(nodeset);
        }
        own.into_iter()
            .for_each(|(name, sets)| self.define(&name, &sets.join(",")));
    }

    /// These, and those of `others` whose names are free.
    pub(crate) fn over(self, mut others: Self) -> Self {
        others.0.extend(self.0);
        others
    }

    /// Reads a node set, from left to right: `,` joins, `!` takes away, and `&` keeps what is in both.
    pub fn hosts(&self, nodeset: &str) -> Result<HostList, HostError> {
        self.evaluate(nodeset, 0, &mut (4 * MAX_NAMES))
            .map(HostList::from_iter)
    }

    /// `budget` bounds the work, since groups that refer to each other can multiply it.
    pub(crate) fn evaluate(
        &self,
        text: &str,
        depth: usize,
        budget: &mut usize,
    ) -> Result<Vec<Host>, HostError> {
        let too_many = || HostError::from(NodesetError::TooMany(excerpt(text, 60)));
        if !text.contains(['@', '!', '&']) {
            let hosts: Vec<Host> = nodeset::expand(text)?
                .iter()
                .map(|entry| entry.parse())
                .collect::<Result<_, _>>()?;
            *budget = budget.checked_sub(hosts.len() + 1).ok_or_else(too_many)?;
            return Ok(hosts);
        }
        let (mut hosts, mut operator) = (Vec::<Host>::new(), ',');
        for (term, next) in terms(text) {
            if term.is_empty() {
                operator = if "!&".contains(next) { next } else { operator };
                continue;
            }
            let named = match term.strip_prefix('@') {
                Some(_) if depth == MAX_DEPTH => {
                    return Err(HostError::entry(term, "the group contains itself"));
                }
                Some(name) => self.evaluate(
                    self.0
                        .get(&name.to_lowercase())
                        .ok_or_else(|| self.unknown(term))?,
                    depth + 1,
                    budget,
                )?,
                None => nodeset::expand(term)?
                    .iter()
                    .map(|entry| entry.parse())
                    .collect::<Result<_, _>>()?,
            };
            let work = named.len()
                + if "!&".contains(operator) {
                    hosts.len() / 16
                } else {
                    0
                };
            *budget = budget
                .checked_sub(work + 1)
                .filter(|_| hosts.len() + named.len() <= 2 * MAX_NAMES)
                .ok_or_else(too_many)?;
            if "!&".contains(operator) {
                let is_named = crate::host_list::matcher(&named);
                hosts.retain(|host| is_named(host) == (operator == '&'));
            } else {
                hosts.extend(named);
            }
            operator = next;
        }
        if "!&".contains(operator) {
            Err(HostError::entry(
                text,
                format!("nothing follows the '{operator}'"),
            ))
        } else {
            Ok(hosts)
        }
    }

    fn unknown(&self, term: &str) -> HostError {
        let names: Vec<_> = self.0.keys().take(30).map(String::as_str).collect();
        let known = if names.is_empty() {
            "none is defined".into()
        } else {
            format!("the groups are: {}", excerpt(&names.join(" "), 300))
        };
        HostError::entry(term, format!("there is no such group; {known}"))
    }
}

/// Each term, with the character that ends it.
fn terms(text: &str) -> Vec<(&str, char)> {
    let (mut terms, mut start, mut in_brackets) = (Vec::new(), 0, false);
    for (place, c) in text.char_indices() {
        in_brackets = (in_brackets || c == '[') && c != ']';
        if !in_brackets && (",!&".contains(c) || c.is_whitespace()) {
            terms.push((&text[start..place], c));
            start = place + c.len_utf8();
        }
    }
    terms.push((&text[start..], ','));
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups() -> Groups {
        let mut groups = Groups::default();
        groups.read(b"# racks\ngpu: g[1-2]\nAll: n[1-3],@gpu\nloop: @loop\n");
        groups
    }

    #[test]
    fn sets_are_joined_cut_and_met_from_left_to_right() {
        for (set, expected) in [
            ("@all!@gpu", "n[1-3]"),
            ("@ALL ! n[1,2],x", "n3,g[1-2],x"),
            ("@all&g[2-9]", "g2"),
        ] {
            assert_eq!(groups().hosts(set), expected.parse(), "{set}");
        }
    }

    #[test]
    fn a_wrong_reference_is_named() {
        for (set, hint) in [
            ("@cpu", "the groups are: all gpu loop"),
            ("@loop", "contains itself"),
            ("@all!", "nothing follows"),
        ] {
            assert!(
                groups().hosts(set).unwrap_err().to_string().contains(hint),
                "{set}"
            );
        }
    }
}
