//! Named groups of hosts, and the node sets that refer to them.

use std::collections::BTreeMap;
use std::str::FromStr;

use rollcall_schemas::nodeset::{self, MAX_NAMES};
use rollcall_support::text::{decode, excerpt};

use super::error::HostError;
use super::host::Host;
use super::list::{HostList, HostMatcher};

/// Groups that are nested this deep are taken to contain themselves.
const MAX_DEPTH: usize = 32;
/// How many groups the message about an unknown one names.
const SHOWN_GROUPS: usize = 30;

const UNION: char = ',';
const DIFFERENCE: char = '!';
const INTERSECTION: char = '&';

/// Names for node sets. `@name` in a node set stands for one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Groups(BTreeMap<String, String>);

impl Groups {
    /// Defines a group, unless there is one of that name. The set may refer to other groups.
    pub fn define(&mut self, name: &str, nodeset: &str) {
        self.0
            .entry(name.to_lowercase())
            .or_insert_with(|| nodeset.into());
    }

    /// Defines the groups in a ClusterShell file, where a group may have several lines. Lines that
    /// define none are skipped, and so are the samples that ClusterShell installs.
    pub fn read(&mut self, content: &[u8]) {
        let text = decode(content);
        let mut sets_by_name = BTreeMap::<String, Vec<&str>>::new();
        for line in text.lines().map(without_comment) {
            if let Some((name, set)) = parse_definition(line)
                && !set.starts_with("example")
            {
                let sets = sets_by_name.entry(name.to_lowercase()).or_default();
                sets.push(set);
            }
        }
        for (name, sets) in sets_by_name {
            self.define(&name, &sets.join(","));
        }
    }

    /// Reads a node set from left to right: `,` joins, `!` takes away, and `&` keeps what is in
    /// both.
    pub fn hosts(&self, nodeset: &str) -> Result<HostList, HostError> {
        let hosts = Evaluator::new(self).evaluate(nodeset)?;
        Ok(HostList::from_iter(hosts))
    }

    /// Adds the groups of `newer`, which replace those of the same names.
    pub(super) fn override_with(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }

    /// The node set of the group `name`, which `term` refers to.
    fn look_up(&self, name: &str, term: &str) -> Result<&str, HostError> {
        if let Some(set) = self.0.get(&name.to_lowercase()) {
            return Ok(set);
        }
        let names = self.0.keys().take(SHOWN_GROUPS);
        let names: Vec<_> = names.map(String::as_str).collect();
        let hint = if names.is_empty() {
            "none is defined".into()
        } else {
            format!("the groups are: {}", excerpt(&names.join(" "), 300))
        };
        let cause = format!("there is no such group; {hint}");
        Err(HostError::entry(term, cause))
    }
}

impl FromStr for HostList {
    type Err = HostError;

    /// Reads a node set without groups, such as `n[01-16],gpu1:9000`.
    fn from_str(list: &str) -> Result<Self, HostError> {
        Groups::default().hosts(list)
    }
}

/// A line of a host file without its comment, and without the space around it.
pub(super) fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The name and the node set in ClusterShell's `name: nodeset`, if `line` is such a definition.
pub(super) fn parse_definition(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once(':')?;
    let name = name.trim();
    let is_name_character = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || !name.chars().all(is_name_character) {
        return None;
    }
    // Other formats have colons too: `n1:ts` is Torque's, and `n1: 4` is a slot limit.
    let is_set_off = rest.is_empty() || rest.starts_with(|c: char| c.is_whitespace() || c == '@');
    let first_word = rest.split_whitespace().next().unwrap_or_default();
    let is_slot_limit = first_word.trim_end_matches(',').parse::<u32>().is_ok();
    (is_set_off && !is_slot_limit).then_some((name, rest.trim()))
}

/// Evaluates node sets within one limit on work, since groups that refer to each other can multiply
/// the work without end.
pub(super) struct Evaluator<'a> {
    groups: &'a Groups,
    /// The work that is left, counted in hosts.
    budget: usize,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(groups: &'a Groups) -> Self {
        Self {
            groups,
            budget: 4 * MAX_NAMES,
        }
    }

    /// The hosts of a node set, with repeats.
    pub(super) fn evaluate(&mut self, set: &str) -> Result<Vec<Host>, HostError> {
        self.evaluate_nested(set, 0)
    }

    fn evaluate_nested(&mut self, set: &str, depth: usize) -> Result<Vec<Host>, HostError> {
        if !set.contains(['@', DIFFERENCE, INTERSECTION]) {
            let hosts = expand(set)?;
            self.spend(hosts.len(), set)?;
            return Ok(hosts);
        }

        let mut hosts = Vec::new();
        let mut operator = UNION;
        for (term, separator) in terms(set) {
            if !term.is_empty() {
                let operand = self.evaluate_term(term, depth)?;
                if hosts.len() + operand.len() > 2 * MAX_NAMES {
                    return Err(HostError::too_many(set));
                }
                self.spend(cost(operator, &hosts, &operand), set)?;
                apply(operator, &mut hosts, operand);
                operator = UNION;
            }
            // An operator may have spaces around it, which make empty terms.
            if let DIFFERENCE | INTERSECTION = separator {
                operator = separator;
            }
        }
        if operator != UNION {
            let cause = format!("nothing follows the '{operator}'");
            return Err(HostError::entry(set, cause));
        }
        Ok(hosts)
    }

    fn evaluate_term(&mut self, term: &str, depth: usize) -> Result<Vec<Host>, HostError> {
        let Some(name) = term.strip_prefix('@') else {
            return expand(term);
        };
        if depth == MAX_DEPTH {
            return Err(HostError::entry(term, "the group contains itself"));
        }
        let set = self.groups.look_up(name, term)?;
        self.evaluate_nested(set, depth + 1)
    }

    /// Takes one step of `set` from the budget. Even a step without hosts costs something.
    fn spend(&mut self, hosts: usize, set: &str) -> Result<(), HostError> {
        let left = self.budget.checked_sub(hosts + 1);
        self.budget = left.ok_or_else(|| HostError::too_many(set))?;
        Ok(())
    }
}

/// The hosts of a node set that has neither groups nor operators.
fn expand(set: &str) -> Result<Vec<Host>, HostError> {
    let entries = nodeset::expand(set)?;
    entries.iter().map(|entry| entry.parse()).collect()
}

/// The work of [`apply`], in hosts. To filter a host is much cheaper than to parse one.
fn cost(operator: char, hosts: &[Host], operand: &[Host]) -> usize {
    match operator {
        UNION => operand.len(),
        _ => operand.len() + hosts.len() / 16,
    }
}

fn apply(operator: char, hosts: &mut Vec<Host>, operand: Vec<Host>) {
    if operator == UNION {
        hosts.extend(operand);
        return;
    }
    let operand = HostMatcher::new(&operand);
    if operator == INTERSECTION {
        hosts.retain(|host| operand.matches(host));
    } else {
        hosts.retain(|host| !operand.matches(host));
    }
}

/// Splits a node set at the operators and spaces outside brackets. Each term comes with the
/// character that ends it.
fn terms(set: &str) -> Vec<(&str, char)> {
    let mut terms = Vec::new();
    let mut start = 0;
    let mut in_brackets = false;
    for (offset, c) in set.char_indices() {
        let is_separator = matches!(c, UNION | DIFFERENCE | INTERSECTION) || c.is_whitespace();
        match c {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            _ if is_separator && !in_brackets => {
                terms.push((&set[start..offset], c));
                start = offset + c.len_utf8();
            }
            _ => {}
        }
    }
    terms.push((&set[start..], UNION));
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
            let message = groups().hosts(set).unwrap_err().to_string();
            assert!(message.contains(hint), "{set}: {message}");
        }
    }
}
