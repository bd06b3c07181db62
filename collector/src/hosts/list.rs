//! A list of hosts, and how its entries match other hosts and nodes.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use rollcall_schemas::model::Node;

use super::host::{Host, HostKey};

/// Hosts in the order in which they were first named, each once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostList(Vec<Host>);

impl HostList {
    /// Each host once, with a slot for each time that it is named, unless it has a slot limit.
    pub(super) fn counting_repeats(hosts: Vec<Host>) -> Self {
        let mut counts = HashMap::<HostKey, u32>::new();
        for host in &hosts {
            *counts.entry(host.key()).or_default() += 1;
        }
        let mut list = Self::from_iter(hosts);
        for host in &mut list.0 {
            let count = counts.get(&host.key()).copied();
            host.slot_limit = host.slot_limit.or(count);
        }
        list
    }

    /// Gives each bare name the scheme, user and port of the first entry of that name in `known`.
    #[doc(hidden)]
    pub fn with_ways_from<'a>(self, known: impl IntoIterator<Item = &'a Host>) -> Self {
        let mut by_name = HashMap::new();
        for host in known {
            by_name.entry(host.name().to_lowercase()).or_insert(host);
        }
        let mut hosts = self.0;
        for host in &mut hosts {
            if let Some(known) = by_name.get(&host.name().to_lowercase()) {
                host.take_way_from(known);
            }
        }
        Self::from_iter(hosts)
    }

    /// Takes out the hosts that `excluded` names. An entry without a port excludes every port.
    pub fn exclude(&mut self, excluded: &HostList) {
        let excluded = HostMatcher::new(&excluded.0);
        self.0.retain(|host| !excluded.matches(host));
    }

    /// Gives a test of whether a node is one of these hosts, by its name in a list or by the name
    /// that it reports. An entry without a port covers every port.
    pub fn names(&self) -> impl Fn(&Node) -> bool + use<> {
        let named: HashSet<_> = self.0.iter().map(Spelling::of_host).collect();
        move |node| {
            !named.is_empty() && Spelling::of_node(node).any(|spelling| named.contains(&spelling))
        }
    }

    /// The hosts that name none of `nodes`.
    pub fn missing_from(&self, nodes: &[Node]) -> impl Iterator<Item = &Host> + use<'_> {
        let known: HashSet<_> = nodes.iter().flat_map(Spelling::of_node).collect();
        self.iter()
            .filter(move |host| !known.contains(&Spelling::of_host(host)))
    }

    /// The hosts, in order.
    pub fn iter(&self) -> std::slice::Iter<'_, Host> {
        self.0.iter()
    }

    /// Whether there are no hosts.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Host> for HostList {
    /// A host that is named twice keeps its first place, its lower slot limit, and all its labels.
    /// If one entry has TLS and the other plain TCP, TLS holds.
    fn from_iter<I: IntoIterator<Item = Host>>(entries: I) -> Self {
        let mut builder = HostListBuilder::default();
        builder.add(entries);
        builder.finish()
    }
}

/// Makes a [`HostList`] from entries that come bit by bit, and holds each host only once.
#[derive(Default)]
pub(super) struct HostListBuilder {
    hosts: Vec<Host>,
    indices: HashMap<HostKey, usize>,
}

impl HostListBuilder {
    pub(super) fn add(&mut self, entries: impl IntoIterator<Item = Host>) {
        for host in entries {
            match self.indices.entry(host.key()) {
                Entry::Occupied(index) => merge(&mut self.hosts[*index.get()], host),
                Entry::Vacant(index) => {
                    index.insert(self.hosts.len());
                    self.hosts.push(host);
                }
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.hosts.len()
    }

    pub(super) fn finish(self) -> HostList {
        HostList(self.hosts)
    }
}

impl IntoIterator for HostList {
    type Item = Host;
    type IntoIter = std::vec::IntoIter<Host>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Adds to a host what a later entry says of it.
fn merge(first: &mut Host, repeat: Host) {
    if let Some(limit) = repeat.slot_limit {
        first.limit_slots(limit);
    }
    if repeat.is_tls() && !first.is_ssh() {
        first.scheme = repeat.scheme;
        first.is_bare = false;
    }
    first.labels.append(repeat.labels);
}

/// One way to write a host or a node.
#[derive(PartialEq, Eq, Hash)]
struct Spelling {
    lowercase_name: String,
    port: Option<u32>,
}

impl Spelling {
    fn new(name: &str, port: Option<u32>) -> Self {
        Self {
            lowercase_name: name.to_lowercase(),
            port,
        }
    }

    /// How an entry names a node. A node knows its daemon's port, and never that of sshd.
    fn of_host(host: &Host) -> Self {
        let daemon_port = host.port.filter(|_| !host.is_ssh());
        Self::new(host.name(), daemon_port.map(u32::from))
    }

    /// Each of a node's names, without its port and with it.
    fn of_node(node: &Node) -> impl Iterator<Item = Self> {
        let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
        std::iter::once(&*node.name)
            .chain(node.hostname.as_deref())
            .chain(aliases)
            .flat_map(|name| [Self::new(name, None), Self::new(name, node.port)])
    }
}

/// Tells whether a host is among some entries. An entry without a port stands for every port.
#[derive(Default)]
pub(super) struct HostMatcher(HashSet<Spelling>);

impl HostMatcher {
    pub(super) fn new(entries: &[Host]) -> Self {
        let mut matcher = Self::default();
        matcher.add(entries);
        matcher
    }

    pub(super) fn add(&mut self, entries: &[Host]) {
        let as_written = |host: &Host| Spelling::new(host.name(), host.port.map(u32::from));
        self.0.extend(entries.iter().map(as_written));
    }

    pub(super) fn matches(&self, host: &Host) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let port = u32::from(host.port());
        self.0.contains(&Spelling::new(host.name(), None))
            || self.0.contains(&Spelling::new(host.name(), Some(port)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> HostList {
        text.parse().unwrap()
    }

    #[test]
    fn a_repeated_host_stands_once_but_another_port_is_another_daemon() {
        assert_eq!(list("n[1-2],N1:4,n2:7887,n2:9000"), list("n1:4,n2,n2:9000"));
        assert_eq!(list("n2,n2:9000").iter().count(), 2);
    }

    #[test]
    fn an_exclusion_without_a_port_covers_every_port() {
        let mut hosts = list("n[1-3]:[9000-9001]");
        hosts.exclude(&list("N1,n2:9001"));
        assert_eq!(hosts, list("n2:9000,n3:9000,n3:9001"));
    }
}
