//! Lists of hosts, from a flag or a file.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use rollcall_schemas::model::Node;

use crate::groups::Groups;
use crate::host::{Host, HostError};

/// Hosts in the order in which they were first named, each once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostList(Vec<Host>);

impl HostList {
    /// Each host once, with a slot for each time that it is named.
    pub(crate) fn counting_repeats(hosts: Vec<Host>) -> Self {
        let mut counts = HashMap::<_, u32>::new();
        hosts
            .iter()
            .for_each(|host| *counts.entry(host.key()).or_default() += 1);
        let mut list: Self = hosts.into_iter().collect();
        list.0.iter_mut().for_each(|host| {
            host.slot_limit = host.slot_limit.or(counts.get(&host.key()).copied())
        });
        list
    }

    /// Takes out the hosts that `excluded` names. An entry without a port excludes every port.
    pub fn exclude(&mut self, excluded: &HostList) {
        let is_excluded = matcher(&excluded.0);
        self.0.retain(|host| !is_excluded(host));
    }

    /// Tells whether a node is one of these, by a listed or a reported name. An entry without a port covers every port.
    pub fn names(&self) -> impl Fn(&Node) -> bool + use<> {
        let named: HashSet<_> = self.0.iter().map(spelling).collect();
        move |node| !named.is_empty() && spellings(node).any(|spelling| named.contains(&spelling))
    }

    /// Those that name none of `nodes`.
    pub fn missing_from(&self, nodes: &[Node]) -> impl Iterator<Item = &Host> + use<'_> {
        let known: HashSet<_> = nodes.iter().flat_map(spellings).collect();
        self.0
            .iter()
            .filter(move |host| !known.contains(&spelling(host)))
    }

    /// The hosts.
    pub fn iter(&self) -> std::slice::Iter<'_, Host> {
        self.0.iter()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn spelling(host: &Host) -> (String, Option<u32>) {
    (
        host.key().0,
        host.port.filter(|_| !host.is_ssh()).map(u32::from),
    )
}

fn spellings(node: &Node) -> impl Iterator<Item = (String, Option<u32>)> {
    let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
    let names = [&*node.name]
        .into_iter()
        .chain(node.hostname.as_deref())
        .chain(aliases);
    names.flat_map(|name| [None, node.port].map(|port| (name.to_lowercase(), port)))
}

/// Tells whether a host is one of `named`. An entry without a port stands for every port.
pub(crate) fn matcher(named: &[Host]) -> impl Fn(&Host) -> bool + use<> {
    let named: HashSet<_> = named.iter().map(|host| (host.key().0, host.port)).collect();
    move |host| {
        !named.is_empty()
            && [None, Some(host.port())]
                .iter()
                .any(|port| named.contains(&(host.key().0, *port)))
    }
}

pub(crate) fn lesser(a: Option<u32>, b: Option<u32>) -> Option<u32> {
    a.into_iter().chain(b).min()
}

impl FromStr for HostList {
    type Err = HostError;

    /// Reads a node set such as `n[01-16],gpu1:9000`.
    fn from_str(list: &str) -> Result<Self, HostError> {
        Groups::default().hosts(list)
    }
}

impl FromIterator<Host> for HostList {
    /// A host that is named twice keeps its first place, its lower slot limit, and all its labels. TLS goes before TCP.
    fn from_iter<I: IntoIterator<Item = Host>>(entries: I) -> Self {
        let (mut hosts, mut places) = (Vec::<Host>::new(), HashMap::<_, usize>::new());
        for host in entries {
            match places.entry(host.key()) {
                Entry::Occupied(place) => {
                    let first = &mut hosts[*place.get()];
                    first.slot_limit = lesser(first.slot_limit, host.slot_limit);
                    if host.is_tls() && !first.is_ssh() {
                        first.scheme = host.scheme;
                    }
                    first.labels.extend(host.labels);
                }
                Entry::Vacant(place) => {
                    place.insert(hosts.len());
                    hosts.push(host);
                }
            }
        }
        Self(hosts)
    }
}

impl IntoIterator for HostList {
    type Item = Host;
    type IntoIter = std::vec::IntoIter<Host>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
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
