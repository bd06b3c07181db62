//! Named groups of hosts, and the node sets that refer to them.

use std::collections::BTreeMap;
use std::str::FromStr;

use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::text::decode;

use super::error::HostError;
use super::evaluate::{Definitions, Evaluator};
use super::host::Host;
use super::list::HostList;

/// Names for node sets. `@name` in a node set stands for one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Groups(Definitions);

impl Groups {
    /// Defines a group, unless there is one of that name. The set may refer to other groups.
    pub fn define(&mut self, name: &str, nodeset: &str) {
        self.0
            .sets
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
        let hosts = HostList::from_iter(self.evaluator().evaluate(nodeset)?);
        if hosts.iter().len() > MAX_NAMES {
            return Err(HostError::too_many(nodeset));
        }
        Ok(hosts)
    }

    /// The entries of all groups that have a scheme or a port. What is wrong in a group is left out.
    #[doc(hidden)]
    pub fn entries_with_ways(&self) -> HostList {
        let mut evaluator = self.evaluator();
        let mut hosts = Vec::new();
        for set in self.0.sets.values() {
            hosts.extend(evaluator.entries_with_ways(set));
        }
        HostList::from_iter(hosts)
    }

    pub(super) fn evaluator(&self) -> Evaluator<'_> {
        Evaluator::new(&self.0)
    }

    /// Adds the groups of `newer`, which replace those of the same names.
    pub(super) fn override_with(&mut self, newer: Self) {
        self.0.sets.extend(newer.0.sets);
    }

    /// Takes the groups of `other` in place of those of the same names, but not what it knows of
    /// hosts.
    #[doc(hidden)]
    pub fn adopt_sets_of(&mut self, other: &Self) {
        self.0.sets.extend(other.0.sets.clone());
    }

    /// Makes the names of these hosts stand for them, with all that their file says of them.
    pub(super) fn describe<'a>(&mut self, hosts: impl IntoIterator<Item = &'a Host>) {
        for host in hosts {
            if host.tells_the_way() || !host.labels.is_empty() || host.slot_limit.is_some() {
                self.0
                    .hosts
                    .insert(host.name().to_lowercase(), host.clone());
            }
        }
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

    #[test]
    fn a_later_term_brings_back_what_an_earlier_one_took_away() {
        let hosts = groups().hosts("n[1-4]!n[1-3],n2&n[2-9]!n4,n1");
        assert_eq!(hosts, "n2,n1".parse());
    }

    #[test]
    fn thousands_of_hosts_can_be_taken_away_one_by_one() {
        let set: String = (1..=3000).map(|number| format!("!n{number}")).collect();
        let hosts = groups().hosts(&format!("n[1-65536]{set}")).unwrap();
        assert_eq!(hosts.iter().len(), 62_536);
    }

    /// Groups `g0` to `gN`, each of which is the next one so many times.
    fn nested(depth: usize, times: usize, innermost: &str) -> Groups {
        let mut groups = Groups::default();
        for level in 0..depth {
            groups.define(
                &format!("g{level}"),
                &format!("@g{},", level + 1).repeat(times),
            );
        }
        groups.define(&format!("g{depth}"), innermost);
        groups
    }

    #[test]
    fn deep_or_multiplying_groups_are_refused_for_what_they_are() {
        assert_eq!(nested(99, 1, "n1").hosts("@g0"), "n1".parse());

        let message = |groups: Groups| groups.hosts("@g0").unwrap_err().to_string();
        assert!(message(nested(100, 1, "n1")).contains("nested more than the limit of 100 deep"));
        assert!(message(nested(60, 2, "")).contains("counting repeats"));
    }
}
