//! Works out the hosts of a node set that may have groups and operators.

use std::collections::BTreeMap;

use rollcall_schemas::nodeset::{self, MAX_NAMES};
use rollcall_support::text::excerpt;

use super::error::HostError;
use super::host::Host;
use super::list::HostMatcher;

/// How often hosts may be named in all. Groups that refer to each other multiply that without end.
pub(super) const MAX_MENTIONS: usize = 4 * MAX_NAMES;
/// So many hosts can be compared or moved in the time that it takes to parse one.
const COMPARISONS_PER_MENTION: usize = 16;
/// How deep groups may be nested.
pub(super) const MAX_DEPTH: usize = 100;
/// How many groups the message about an unknown one names.
const SHOWN_GROUPS: usize = 30;

const UNION: char = ',';
const DIFFERENCE: char = '!';
const INTERSECTION: char = '&';

/// What the names in a node set stand for. All keys are in lower case.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Definitions {
    /// The node set of each group.
    pub(super) sets: BTreeMap<String, String>,
    /// The hosts that an inventory has described.
    pub(super) hosts: BTreeMap<String, Host>,
}

/// Evaluates node sets, within one limit on the work for all of them.
pub(super) struct Evaluator<'a> {
    definitions: &'a Definitions,
    mentions_left: usize,
    /// The groups that are being evaluated, from the outermost inwards.
    open_groups: Vec<&'a str>,
}

/// One term of a node set, and the operator before it.
struct Operand {
    operator: char,
    hosts: Vec<Host>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(definitions: &'a Definitions) -> Self {
        Self {
            definitions,
            mentions_left: MAX_MENTIONS,
            open_groups: Vec::new(),
        }
    }

    /// The hosts of a node set, with repeats.
    pub(super) fn evaluate(&mut self, set: &str) -> Result<Vec<Host>, HostError> {
        if !set.contains(['@', DIFFERENCE, INTERSECTION]) {
            return self.expand(set);
        }

        let mut operands = Vec::new();
        let mut operator = UNION;
        for (term, separator) in terms(set) {
            if !term.is_empty() {
                let hosts = self.evaluate_term(term)?;
                operands.push(Operand { operator, hosts });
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
        self.combine(operands, set)
    }

    /// The entries that `set` itself writes with a scheme or a port, as far as they can be read.
    pub(super) fn entries_with_ways(&mut self, set: &str) -> Vec<Host> {
        let mut hosts = Vec::new();
        for (term, _) in terms(set) {
            if term.contains(':') {
                hosts.extend(self.expand(term).unwrap_or_default());
            }
        }
        hosts.retain(|host| !host.is_bare());
        hosts
    }

    /// An operator acts on all terms to its left. So going from the right, each term is filtered
    /// once, however many operators follow it.
    fn combine(&mut self, operands: Vec<Operand>, set: &str) -> Result<Vec<Host>, HostError> {
        let mut taken_away = HostMatcher::default();
        let mut required = Vec::new();
        let mut kept_parts = Vec::new();
        for Operand {
            operator,
            mut hosts,
        } in operands.into_iter().rev()
        {
            match operator {
                DIFFERENCE => taken_away.add(&hosts),
                INTERSECTION => required.push(HostMatcher::new(&hosts)),
                _ => {
                    self.spend(hosts.len() * required.len() / COMPARISONS_PER_MENTION, set)?;
                    hosts.retain(|host| {
                        !taken_away.matches(host) && required.iter().all(|set| set.matches(host))
                    });
                    kept_parts.push(hosts);
                }
            }
        }

        let mut hosts = kept_parts.pop().unwrap_or_default();
        for part in kept_parts.into_iter().rev() {
            self.spend(part.len() / COMPARISONS_PER_MENTION, set)?;
            hosts.extend(part);
        }
        Ok(hosts)
    }

    fn evaluate_term(&mut self, term: &str) -> Result<Vec<Host>, HostError> {
        let Some(name) = term.strip_prefix('@') else {
            return self.expand(term);
        };
        let Some((name, set)) = self.definitions.sets.get_key_value(&name.to_lowercase()) else {
            return Err(self.no_such_group(term));
        };
        if self.open_groups.contains(&name.as_str()) {
            return Err(HostError::entry(term, "the group contains itself"));
        }
        if self.open_groups.len() == MAX_DEPTH {
            return Err(too_deep(term));
        }
        self.spend(
            self.open_groups.len() + set.len() / COMPARISONS_PER_MENTION,
            term,
        )?;

        self.open_groups.push(name);
        let hosts = self.evaluate(set);
        self.open_groups.pop();
        hosts
    }

    /// The hosts of a node set that has neither groups nor operators.
    fn expand(&mut self, set: &str) -> Result<Vec<Host>, HostError> {
        let entries = nodeset::expand(set)?;
        self.spend(entries.len() + 1, set)?;

        let mut hosts = Vec::with_capacity(entries.len());
        for entry in entries {
            let mut host: Host = entry.parse()?;
            if !self.definitions.hosts.is_empty()
                && let Some(described) = self.definitions.hosts.get(&host.name().to_lowercase())
            {
                host.take_way_from(described);
                host.labels = described.labels.clone();
                host.slot_limit = host.slot_limit.or(described.slot_limit);
            }
            hosts.push(host);
        }
        Ok(hosts)
    }

    fn spend(&mut self, mentions: usize, set: &str) -> Result<(), HostError> {
        let left = self.mentions_left.checked_sub(mentions);
        self.mentions_left = left.ok_or_else(|| too_many_mentions(set))?;
        Ok(())
    }

    fn no_such_group(&self, term: &str) -> HostError {
        let names = self.definitions.sets.keys().take(SHOWN_GROUPS);
        let names: Vec<_> = names.map(String::as_str).collect();
        let hint = if names.is_empty() {
            "none is defined".into()
        } else {
            format!("the groups are: {}", excerpt(&names.join(" "), 300))
        };
        HostError::entry(term, format!("there is no such group; {hint}"))
    }
}

pub(super) fn too_deep(group: &str) -> HostError {
    let cause = format!("groups are nested more than the limit of {MAX_DEPTH} deep");
    HostError::entry(group, cause)
}

/// The error of a list or a file that `text` has taken past [`MAX_MENTIONS`].
pub(super) fn too_many_mentions(text: &str) -> HostError {
    let cause = format!(
        "hosts and groups are named more than the limit of {MAX_MENTIONS} times, counting repeats"
    );
    HostError::entry(text, cause)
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
