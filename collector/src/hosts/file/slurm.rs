//! Reads the nodes of a slurm.conf, with its partitions and node sets as groups.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;

use rollcall_schemas::nodeset::{self, MAX_NAMES};
use rollcall_support::text::{decode, excerpt};

use super::limits::{MAX_LABELS_IN_FILE, too_many_labels};
use super::words::{first_word, quoted_words, setting};
use crate::hosts::error::HostError;
use crate::hosts::groups::{Groups, without_comment};
use crate::hosts::host::Host;
use crate::hosts::labels::LineLabels;
use crate::hosts::list::HostList;

/// The most files that are included in all, which also ends a file that includes itself.
const MAX_INCLUDES: usize = 100;
/// Slurm allows 40.
const MAX_CLUSTER_NAME_CHARS: usize = 64;
/// The most text of all partitions and node sets together, once `ALL` and features are written out.
const MAX_GROUP_BYTES: usize = 64 << 20;
/// The keys that start a line about nodes.
const NODE_KEYS: [&str; 3] = ["nodename", "partitionname", "nodeset"];
/// Every slurm.conf has one of these, even if its nodes are in another file.
const TELLTALE_KEYS: [&str; 3] = ["nodename", "clustername", "slurmctldhost"];

/// The group of the nodes in the state `FUTURE`.
const FUTURE_GROUP: &str = "slurm.future";

/// Gives the content of the file that an `Include` line names.
pub type ReadInclude<'a> = &'a mut dyn FnMut(&str) -> io::Result<Vec<u8>>;

/// The settings of one line, by their keys in lower case.
type Settings = HashMap<String, String>;

pub(super) fn is_telltale(line: &str) -> bool {
    setting(line).is_some_and(|(key, _)| TELLTALE_KEYS.contains(&key.as_str()))
}

/// Reads the hosts, and defines the file's groups.
pub(super) fn read(
    text: &str,
    groups: &mut Groups,
    read_include: ReadInclude<'_>,
) -> Result<HostList, HostError> {
    let mut config = SlurmConfig::default();
    config.add_file(text, read_include)?;
    groups.override_with(config.groups()?);
    groups.describe(&config.hosts);
    Ok(HostList::from_iter(config.hosts))
}

#[derive(Default)]
struct SlurmConfig {
    hosts: Vec<Host>,
    label_count: u64,
    include_count: usize,
    /// What `%c` in an `Include` line stands for.
    cluster_name: Option<String>,
    /// What the lines `NodeName=DEFAULT` have set so far.
    node_defaults: Settings,
    /// The nodes of a line `PartitionName=DEFAULT`.
    partition_default: Rc<str>,
    /// The value of each `NodeName` that has hosts, and the same by each of their features.
    all_sets: Vec<Rc<str>>,
    sets_by_feature: HashMap<String, Vec<Rc<str>>>,
    /// The nodes that are only planned, which partitions may name already.
    future_sets: Vec<String>,
    node_sets: BTreeMap<String, Settings>,
    /// The value of `Nodes` for each partition.
    partitions: BTreeMap<String, Rc<str>>,
}

impl SlurmConfig {
    fn add_file(&mut self, text: &str, read_include: ReadInclude<'_>) -> Result<(), HostError> {
        let mut whole_line = String::new();
        // The empty line ends a last line that asks to be continued.
        for (index, line) in text.lines().map(without_comment).chain([""]).enumerate() {
            whole_line += line;
            if whole_line.ends_with('\\') {
                whole_line.pop();
                whole_line.push(' ');
                continue;
            }
            let added = self.add_line(whole_line.trim(), read_include);
            added.map_err(|error| error.at_line(index + 1))?;
            whole_line.clear();
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str, read_include: ReadInclude<'_>) -> Result<(), HostError> {
        if let Some((word, path)) = line.split_once(char::is_whitespace)
            && word.eq_ignore_ascii_case("include")
        {
            return self.include(path.trim(), read_include);
        }
        let Some((kind, value)) = setting(line) else {
            return Ok(());
        };
        if kind == "clustername" {
            self.cluster_name = Some(first_word(value).trim_matches('"').to_lowercase());
        }
        if !NODE_KEYS.contains(&kind.as_str()) {
            return Ok(());
        }

        let mut settings = Settings::new();
        for word in quoted_words(line)? {
            if let Some((key, value)) = setting(&word) {
                // Slurm takes both names.
                let key = if key == "feature" {
                    "features".into()
                } else {
                    key
                };
                settings.insert(key, value.to_owned());
            }
        }
        let name = settings.remove(&kind).unwrap_or_default();
        let is_default = name.eq_ignore_ascii_case("default");
        match kind.as_str() {
            "nodename" if is_default => self.node_defaults.extend(settings),
            "nodename" => self.add_nodes(&name, &settings)?,
            "nodeset" => {
                self.node_sets.insert(name, settings);
            }
            _ => {
                let nodes = settings.remove("nodes").map(Rc::from);
                let nodes = nodes.unwrap_or_else(|| self.partition_default.clone());
                if is_default {
                    self.partition_default = nodes;
                } else {
                    self.partitions.insert(name, nodes);
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, path: &str, read_include: ReadInclude<'_>) -> Result<(), HostError> {
        self.include_count += 1;
        if self.include_count > MAX_INCLUDES {
            let cause = format!("more than the limit of {MAX_INCLUDES} files are included");
            return Err(HostError::entry(path, cause));
        }
        if path.contains('*') {
            let cause = "Slurm reads no pattern in an Include line; name each file";
            return Err(HostError::entry(path, cause));
        }
        let path = &match &self.cluster_name {
            Some(name) => path.replace("%c", &excerpt(name, MAX_CLUSTER_NAME_CHARS)),
            None => path.into(),
        };
        let content = read_include(path).map_err(|cause| HostError::entry(path, cause))?;
        match self.add_file(&decode(&content), read_include) {
            Ok(()) => Ok(()),
            // Naming each file on the way would hide the cause.
            Err(HostError::Line { cause, .. }) if self.include_count > MAX_INCLUDES => Err(*cause),
            Err(error) => Err(HostError::entry(path, error)),
        }
    }

    fn add_nodes(&mut self, set: &str, settings: &Settings) -> Result<(), HostError> {
        let value_of = |key: &str| settings.get(key).or(self.node_defaults.get(key));
        if value_of("state").is_some_and(|state| state.eq_ignore_ascii_case("future")) {
            self.future_sets.push(set.into());
            return Ok(());
        }

        let names = nodeset::expand(set)?;
        if names.is_empty() {
            return Err(HostError::entry("NodeName", "the line names no host"));
        }
        let addresses = match value_of("nodeaddr").or(value_of("nodehostname")) {
            Some(addresses) => nodeset::expand(addresses)?,
            None => names.clone(),
        };
        // Several nodes may share one machine.
        if addresses.len() != 1 && addresses.len() < names.len() {
            let cause = "NodeAddr or NodeHostname has fewer entries than NodeName";
            return Err(HostError::entry(set, cause));
        }
        let features = value_of("features")
            .into_iter()
            .flat_map(|list| list.split(','));
        let features = features.filter(|feature| !feature.is_empty());
        let labels: LineLabels = features.map(|name| (name.into(), "true".into())).collect();

        self.label_count += names.len() as u64 * labels.len() as u64;
        if self.label_count > MAX_LABELS_IN_FILE {
            return Err(too_many_labels(set));
        }
        if self.hosts.len() + names.len() > MAX_NAMES {
            return Err(HostError::too_many(set));
        }
        for (name, address) in names.iter().zip(addresses.iter().cycle()) {
            let mut host: Host = name.parse()?;
            host.set_address(address)?;
            host.labels.add(&labels);
            self.hosts.push(host);
        }
        let set = Rc::<str>::from(set);
        for (feature, _) in labels.iter() {
            let sets = self.sets_by_feature.entry(feature.clone()).or_default();
            sets.push(Rc::clone(&set));
        }
        self.all_sets.push(set);
        Ok(())
    }

    /// A partition goes before a node set of the same name.
    fn groups(&self) -> Result<Groups, HostError> {
        let mut groups = GroupsBuilder::default();
        for (name, nodes) in &self.partitions {
            for item in nodes.split(',') {
                match self.node_sets.get(item) {
                    Some(node_set) => self.add_node_set(node_set, &mut groups)?,
                    None => self.add_list(item, &mut groups)?,
                }
            }
            groups.finish_group(name, &self.future_sets);
        }
        for (name, node_set) in &self.node_sets {
            self.add_node_set(node_set, &mut groups)?;
            groups.finish_group(name, &self.future_sets);
        }
        self.add_list("ALL", &mut groups)?;
        groups.finish_group("all", &self.future_sets);

        let mut groups = groups.finished;
        if !self.future_sets.is_empty() {
            groups.define(FUTURE_GROUP, &self.future_sets.join(","));
        }
        Ok(groups)
    }

    fn add_node_set(
        &self,
        node_set: &Settings,
        groups: &mut GroupsBuilder,
    ) -> Result<(), HostError> {
        if let Some(nodes) = node_set.get("nodes") {
            self.add_list(nodes, groups)?;
        }
        let features = node_set.get("features").map_or("", String::as_str);
        groups.spend(features)?;
        for feature in features.split(',') {
            for set in self.sets_by_feature.get(feature).into_iter().flatten() {
                groups.add(set)?;
            }
        }
        Ok(())
    }

    fn add_list(&self, nodes: &str, groups: &mut GroupsBuilder) -> Result<(), HostError> {
        if !nodes.eq_ignore_ascii_case("all") {
            return groups.add(nodes);
        }
        for set in &self.all_sets {
            groups.add(set)?;
        }
        Ok(())
    }
}

/// Writes the node sets of groups, one group after another, within one limit for all.
#[derive(Default)]
struct GroupsBuilder {
    finished: Groups,
    current_sets: String,
    total_bytes: usize,
}

impl GroupsBuilder {
    fn add(&mut self, set: &str) -> Result<(), HostError> {
        self.spend(set)?;
        if !self.current_sets.is_empty() {
            self.current_sets.push(',');
        }
        self.current_sets.push_str(set);
        Ok(())
    }

    fn spend(&mut self, text: &str) -> Result<(), HostError> {
        self.total_bytes += text.len() + 1;
        if self.total_bytes > MAX_GROUP_BYTES {
            let cause = format!(
                "the lists of all partitions and node sets come to more than the limit of {} MiB",
                MAX_GROUP_BYTES >> 20
            );
            return Err(HostError::entry(text, cause));
        }
        Ok(())
    }

    /// Gives a name to what has been added, without the nodes that are only planned.
    fn finish_group(&mut self, name: &str, future_sets: &[String]) {
        let mut sets = std::mem::take(&mut self.current_sets);
        if !future_sets.is_empty() {
            sets += &format!("!@{FUTURE_GROUP}");
        }
        self.finished.define(name, &sets);
    }
}
