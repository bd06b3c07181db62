//! Reads Ansible's INI inventory: its hosts, its groups, and how it logs in.

mod login;
mod pattern;
mod section;

use std::collections::{BTreeMap, HashMap};

use rollcall_schemas::nodeset::MAX_NAMES;

use self::login::{Login, Origin};
use self::section::{Section, SectionKind};
use super::words::{first_word, quoted_words, setting};
use crate::hosts::error::HostError;
use crate::hosts::evaluate::{MAX_DEPTH, MAX_MENTIONS, too_deep, too_many_mentions};
use crate::hosts::groups::{Groups, without_comment};
use crate::hosts::list::HostList;

/// The group above all others.
const ALL: &str = "all";
/// The group of the hosts that are in no other.
const UNGROUPED: &str = "ungrouped";

/// Whether a line has something that only this format has.
pub(super) fn is_telltale(line: &str) -> bool {
    let mut words = line.split_whitespace().skip(1);
    Section::parse(line).is_some()
        || pattern::has_range(first_word(line))
        || words.any(|word| login::is_variable(word.split('=').next().unwrap_or_default()))
}

/// Whether `text` is an inventory in YAML, which could pass for a file of ClusterShell's groups.
pub(super) fn is_yaml(text: &str) -> bool {
    let is_key_of_hosts = |line: &str| line.starts_with(' ') && without_comment(line) == "hosts:";
    text.lines().any(is_key_of_hosts)
}

/// Reads the hosts, and defines the file's groups.
pub(super) fn read(text: &str, groups: &mut Groups) -> Result<HostList, HostError> {
    if is_yaml(text) {
        let cause = "only Ansible's INI inventory is read; write the hosts as one, or as a list";
        return Err(HostError::entry("YAML", cause));
    }
    let mut inventory = Inventory::default();
    let mut section = Section {
        group: UNGROUPED.into(),
        kind: SectionKind::Hosts,
    };
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let added = if let Some(next) = Section::parse(line) {
            section = next;
            inventory.add_section(&section)
        } else {
            inventory.add_line(&section, line, index + 1)
        };
        added.map_err(|error| error.at_line(index + 1))?;
    }
    inventory.check_children()?;
    inventory.settle_ungrouped();

    let hosts = inventory.hosts()?;
    groups.override_with(inventory.definitions());
    groups.describe(hosts.iter());
    Ok(hosts)
}

#[derive(Default)]
struct Inventory {
    /// The hosts in the order of their first lines.
    hosts: Vec<InventoryHost>,
    index_by_name: HashMap<String, usize>,
    /// The groups by their names in lower case.
    groups: BTreeMap<String, Group>,
    mention_count: usize,
}

struct InventoryHost {
    name: String,
    line_number: usize,
    login: Login,
}

#[derive(Default)]
struct Group {
    /// The name in the heading of its hosts or children, if it has such a section.
    heading: Option<String>,
    /// Indices of the inventory's hosts.
    members: Vec<usize>,
    children: Vec<String>,
    parents: Vec<String>,
    login: Login,
}

/// A group's variables together with those that it inherits.
#[derive(Clone)]
struct Inherited {
    depth: usize,
    login: Login,
}

impl Inventory {
    fn add_section(&mut self, section: &Section) -> Result<(), HostError> {
        let group = self.group(&section.group.to_lowercase());
        if section.kind == SectionKind::Variables {
            return Ok(());
        }
        let heading = group.heading.get_or_insert_with(|| section.group.clone());
        if *heading != section.group {
            let cause =
                format!("there is a group {heading} too, and case does not tell them apart");
            return Err(HostError::entry(&section.group, cause));
        }
        Ok(())
    }

    /// A child without a section is misspelt, and would silently leave its hosts out.
    fn check_children(&self) -> Result<(), HostError> {
        for (name, group) in &self.groups {
            if let Some(parent) = group.parents.first()
                && group.heading.is_none()
                && name != UNGROUPED
            {
                let cause = format!("it is a child of {parent}, but has no section");
                return Err(HostError::entry(name, cause));
            }
        }
        Ok(())
    }

    /// Leaves in `ungrouped` exactly the hosts that are in no other group.
    fn settle_ungrouped(&mut self) {
        let mut is_grouped = vec![false; self.hosts.len()];
        for (name, group) in &self.groups {
            if name != ALL && name != UNGROUPED {
                for index in &group.members {
                    is_grouped[*index] = true;
                }
            }
        }
        let ungrouped = (0..self.hosts.len()).filter(|index| !is_grouped[*index]);
        self.group(UNGROUPED).members = ungrouped.collect();
    }

    fn add_line(&mut self, section: &Section, line: &str, number: usize) -> Result<(), HostError> {
        let group = &section.group.to_lowercase();
        match section.kind {
            SectionKind::Hosts => self.add_hosts(group, line, number)?,
            SectionKind::Variables => {
                let Some((name, value)) = setting(line) else {
                    return Err(HostError::entry(first_word(line), "expected NAME=VALUE"));
                };
                let value = without_comment(value).trim_matches(['"', '\'']);
                self.group(group).login.set(&name, value);
            }
            SectionKind::Children => {
                let child = without_comment(line).to_lowercase();
                self.group(&child).parents.push(group.clone());
                self.group(group).children.push(child);
            }
        }
        Ok(())
    }

    fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    fn add_hosts(&mut self, group: &str, line: &str, line_number: usize) -> Result<(), HostError> {
        let words = quoted_words(line)?;
        let Some((hosts, variables)) = words.split_first() else {
            return Ok(());
        };
        let (pattern, port) = pattern::split_port(hosts);
        let mut login = Login::default();
        if let Some(port) = port {
            login.set("ansible_port", port);
        }
        for word in variables {
            let Some((name, value)) = setting(word) else {
                return Err(HostError::entry(word, "expected NAME=VALUE after the host"));
            };
            login.set(&name, value);
        }

        let names = pattern::expand(pattern)?;
        self.mention_count += names.len();
        if self.mention_count > MAX_MENTIONS {
            return Err(too_many_mentions(pattern));
        }
        for name in names {
            let index = self.index_of(name, line_number);
            self.hosts[index].login.merge(&login);
            self.group(group).members.push(index);
        }
        if self.hosts.len() > MAX_NAMES {
            return Err(HostError::too_many(pattern));
        }
        Ok(())
    }

    /// The index of the host of this name, which is added if it is new.
    fn index_of(&mut self, name: String, line_number: usize) -> usize {
        let next_index = self.hosts.len();
        let index = *self.index_by_name.entry(name.clone()).or_insert(next_index);
        if index == next_index {
            self.hosts.push(InventoryHost {
                name,
                line_number,
                login: Login::default(),
            });
        }
        index
    }

    /// The hosts, each with the variables of its own and of its groups.
    fn hosts(&self) -> Result<HostList, HostError> {
        let mut logins: Vec<Login> = self.hosts.iter().map(|host| host.login.clone()).collect();
        let mut known = HashMap::new();
        for (name, group) in &self.groups {
            let inherited = self.inherited(name, &mut Vec::new(), &mut known)?;
            for index in &group.members {
                logins[*index].merge(&inherited.login);
            }
        }

        let mut hosts = Vec::with_capacity(logins.len());
        for (host, login) in self.hosts.iter().zip(logins) {
            let made = login.host(&host.name);
            hosts.push(made.map_err(|error| error.at_line(host.line_number))?);
        }
        Ok(HostList::from_iter(hosts))
    }

    /// `descendants` are the groups on the way here, and `known` has the answers so far.
    fn inherited<'a>(
        &'a self,
        name: &'a str,
        descendants: &mut Vec<&'a str>,
        known: &mut HashMap<&'a str, Inherited>,
    ) -> Result<Inherited, HostError> {
        if let Some(inherited) = known.get(name) {
            return Ok(inherited.clone());
        }
        if descendants.contains(&name) {
            return Err(HostError::entry(name, "the group contains itself"));
        }
        if descendants.len() > MAX_DEPTH {
            return Err(too_deep(name));
        }
        let mut inherited = Inherited {
            depth: 0,
            login: Login::default(),
        };
        let Some(group) = self.groups.get(name) else {
            return Ok(inherited);
        };

        descendants.push(name);
        let implied_parent = (name != ALL).then_some(ALL);
        for parent in group
            .parents
            .iter()
            .map(String::as_str)
            .chain(implied_parent)
        {
            let of_parent = self.inherited(parent, descendants, known)?;
            inherited.depth = inherited.depth.max(of_parent.depth + 1);
            inherited.login.merge(&of_parent.login);
        }
        descendants.pop();

        let mut own = group.login.clone();
        own.set_origin(&Origin::Group {
            depth: inherited.depth,
            name: name.into(),
        });
        inherited.login.merge(&own);
        known.insert(name, inherited.clone());
        Ok(inherited)
    }

    fn definitions(&self) -> Groups {
        let all_names: Vec<&str> = self.hosts.iter().map(|host| &*host.name).collect();
        let mut definitions = Groups::default();
        definitions.define(ALL, &all_names.join(","));
        for (name, group) in &self.groups {
            let members = group
                .members
                .iter()
                .map(|index| all_names[*index].to_owned());
            let children = group.children.iter().map(|child| format!("@{child}"));
            definitions.define(name, &members.chain(children).collect::<Vec<_>>().join(","));
        }
        definitions
    }
}
