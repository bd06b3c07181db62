//! Which nodes of a view a stored claim or drain means.
//!
//! A record means the node that has its listed name or its host name, since two users may list one
//! machine under two names. But two machines may also have one host name. Their boot ids tell them
//! apart, except that a reboot changes a boot id too. So where the boot ids differ, the rest of the
//! record decides whether this is the same machine after a reboot, or another one.

use std::collections::HashMap;
use std::net::IpAddr;

use rollcall_schemas::model::Node;

use super::records::{ClaimedNode, DrainedNode};
use crate::os::machine::{self, Machine};

/// Covers a store's clock that is set while a record is in it.
const CLOCK_MARGIN_S: f64 = 60.0;

/// What a claim or drain has recorded of one node.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RecordedNode<'a> {
    pub(super) name: &'a str,
    pub(super) hostname: Option<&'a str>,
    pub(super) boot_id: Option<&'a str>,
    pub(super) address: Option<&'a str>,
    pub(super) port: Option<u32>,
    /// The time since the record was made.
    pub(super) age_s: Option<f64>,
}

/// Whether a node is the machine that a record means.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    Same,
    /// The node has the recorded host name, but another name, address and boot id. It may be the
    /// same machine after a reboot, reached over another network.
    Doubtful,
    Other,
}

/// Finds the nodes of a view by the names in a record.
pub(super) struct NodeIndex<'a> {
    nodes: &'a [Node],
    /// The indices of the nodes that have a listed name or a host name, which is in lower case.
    by_name: HashMap<String, Vec<usize>>,
}

impl<'a> NodeIndex<'a> {
    pub(super) fn new(nodes: &'a [Node]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            for name in listed_names(node).chain(telling_hostname(node.hostname.as_deref())) {
                by_name.entry(name.to_lowercase()).or_default().push(index);
            }
        }
        Self { nodes, by_name }
    }

    /// The indices of the nodes that are the recorded machine.
    pub(super) fn find(&self, recorded: RecordedNode<'_>) -> impl Iterator<Item = usize> {
        let namesakes = self.compare(recorded).into_iter();
        namesakes.filter_map(|(index, likeness)| (likeness == Likeness::Same).then_some(index))
    }

    /// The index of each node that has one of the recorded names, with what speaks for it.
    pub(super) fn compare(&self, recorded: RecordedNode<'_>) -> Vec<(usize, Likeness)> {
        let namesakes = self.namesakes(recorded);
        let nodes = || namesakes.iter().map(|index| &self.nodes[*index]);
        let has_recorded_boot = nodes().any(|node| recorded.has_boot_id_of(node));
        let has_recorded_entry = nodes().any(|node| recorded.is_answering_entry_of(node));

        let mut compared = Vec::with_capacity(namesakes.len());
        for (&index, node) in namesakes.iter().zip(nodes()) {
            // A view has each machine that answers only once, so two such nodes are two machines.
            let likeness = if boot_id(node).is_none() || recorded.has_boot_id_of(node) {
                Likeness::Same
            } else if has_recorded_boot || has_recorded_entry && !recorded.is_entry_of(node) {
                Likeness::Other
            } else if recorded.boot_id.is_none() {
                Likeness::Same
            } else {
                recorded.likeness_across_boots(node)
            };
            compared.push((index, likeness));
        }
        compared
    }

    /// The indices of the nodes that have the recorded name or host name, in order.
    fn namesakes(&self, recorded: RecordedNode<'_>) -> Vec<usize> {
        let by_listed_name = self.named(recorded.name);
        // Daemons on several ports of one host share a listed name, and differ in their host names.
        let is_name_shared =
            is_loopback(recorded.name) || by_listed_name.first() != by_listed_name.last();

        let mut indices = by_listed_name.to_vec();
        if let Some(hostname) = telling_hostname(recorded.hostname) {
            if is_name_shared {
                indices.retain(|index| {
                    let own = telling_hostname(self.nodes[*index].hostname.as_deref());
                    own.is_none_or(|own| own.eq_ignore_ascii_case(hostname))
                });
            }
            indices.extend(self.named(hostname));
        }
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    fn named(&self, name: &str) -> &[usize] {
        match self.by_name.get(&name.to_lowercase()) {
            Some(indices) => indices,
            None => &[],
        }
    }
}

impl<'a> RecordedNode<'a> {
    pub(super) fn of_claim(part: &'a ClaimedNode, age_s: f64) -> Self {
        Self {
            name: &part.name,
            hostname: part.hostname.as_deref(),
            boot_id: part.boot_id.as_deref(),
            address: part.address.as_deref(),
            port: part.port,
            age_s: Some(age_s),
        }
    }

    pub(super) fn of_drain(node: &'a DrainedNode, age_s: Option<f64>) -> Self {
        Self {
            name: &node.name,
            hostname: node.hostname.as_deref(),
            boot_id: node.boot_id.as_deref(),
            address: node.address.as_deref(),
            port: node.port,
            age_s,
        }
    }

    /// The names under which another record may have the same machine, in lower case.
    pub(super) fn names(self) -> impl Iterator<Item = String> {
        let names = [self.name].into_iter();
        let names = names.chain(telling_hostname(self.hostname));
        names.map(str::to_lowercase)
    }

    /// Whether two records that share a name are of two machines all the same.
    pub(super) fn is_twin_of(&self, other: &RecordedNode<'_>) -> bool {
        let is_same_entry = self.name.eq_ignore_ascii_case(other.name)
            && !are_known_to_differ(self.address, other.address);
        are_known_to_differ(self.boot_id, other.boot_id) && !is_same_entry
    }

    fn has_boot_id_of(&self, node: &Node) -> bool {
        self.boot_id.is_some() && self.boot_id == boot_id(node)
    }

    /// Whether the host list has `node` as the record has it.
    fn is_entry_of(&self, node: &Node) -> bool {
        // Each port on loopback may lead to another machine, as the ends of ssh's tunnels do.
        let is_other_tunnel = is_loopback(self.name) && are_known_to_differ(self.port, node.port);
        !is_other_tunnel && listed_names(node).any(|name| name.eq_ignore_ascii_case(self.name))
    }

    fn is_answering_entry_of(&self, node: &Node) -> bool {
        boot_id(node).is_some() && self.is_entry_of(node)
    }

    /// Whether `node`, which has another boot id, is the recorded machine after a reboot.
    fn likeness_across_boots(&self, node: &Node) -> Likeness {
        if self.is_of_a_twin_of_this_machine(node) {
            return Likeness::Other;
        }
        if self.is_entry_of(node) {
            return Likeness::Same;
        }
        if is_loopback(self.name) && is_loopback(&node.name) {
            let ips = (self.name.parse::<IpAddr>(), node.name.parse::<IpAddr>());
            let is_other_ip = matches!(ips, (Ok(recorded), Ok(own)) if recorded != own);
            if is_other_ip || are_known_to_differ(self.port, node.port) {
                return Likeness::Other;
            }
        }
        if self.address.is_some() && self.address == node.address.as_deref() {
            Likeness::Same
        } else {
            Likeness::Doubtful
        }
    }

    /// Whether `node` is this machine, and has been up since before the record was made. Names do
    /// not help here: on each twin, a caller without a host list names its node by the host name.
    fn is_of_a_twin_of_this_machine(&self, node: &Node) -> bool {
        let is_asked_by_name = node.port.is_some() || node.ssh.is_some();
        if node.local != Some(true) || is_asked_by_name && !is_loopback(&node.name) {
            return false;
        }
        match (self.age_s, machine::uptime_s()) {
            (Some(age_s), Some(uptime_s)) => {
                uptime_s > age_s + CLOCK_MARGIN_S && Machine::current().is(node)
            }
            _ => false,
        }
    }
}

fn listed_names(node: &Node) -> impl Iterator<Item = &str> {
    let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
    aliases.chain([node.name.as_str()])
}

fn boot_id(node: &Node) -> Option<&str> {
    node.status.as_ref()?.boot_id.as_deref()
}

/// The host name, unless it is one of those that many machines have.
fn telling_hostname(hostname: Option<&str>) -> Option<&str> {
    hostname.filter(|name| !name.starts_with("localhost"))
}

fn is_loopback(name: &str) -> bool {
    name.starts_with("127.") || name == "localhost" || name == "::1"
}

fn are_known_to_differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rollcall_schemas::model::Status;

    use super::Likeness::{Doubtful, Other, Same};
    use super::*;

    const RECORDED: RecordedNode<'static> = RecordedNode {
        name: "a.lab",
        hostname: Some("gpu"),
        boot_id: Some("first"),
        address: Some("192.0.2.1"),
        port: Some(7887),
        age_s: Some(100.0),
    };

    /// A node whose host name is `gpu`.
    fn node(name: &str, boot_id: &str, address: &str) -> Node {
        let status = Status::with(|status| status.boot_id = Some(boot_id.into()));
        Node::with(|node| {
            node.name = name.into();
            node.hostname = Some("GPU".into());
            node.address = Some(address.into());
            node.port = Some(7887);
            node.status = Some(Arc::new(status));
        })
    }

    fn likenesses(recorded: RecordedNode<'_>, nodes: &[Node]) -> Vec<Likeness> {
        let compared = NodeIndex::new(nodes).compare(recorded);
        compared.into_iter().map(|(_, likeness)| likeness).collect()
    }

    #[test]
    fn a_machine_is_found_under_any_name_and_after_a_reboot() {
        let cases = [
            (node("other-name", "first", "198.51.100.1"), Same),
            (node("a.lab", "second", "198.51.100.1"), Same),
            (node("other-name", "second", "192.0.2.1"), Same),
            (node("other-name", "second", "198.51.100.1"), Doubtful),
            (Node::with(|down| down.name = "a.lab".into()), Same),
        ];
        for (node, expected) in cases {
            let name = node.name.clone();
            assert_eq!(likenesses(RECORDED, &[node]), [expected], "{name}");
        }
    }

    #[test]
    fn a_twin_is_told_by_the_recorded_machine_beside_it() {
        // The twin's listed name is the host name that the two share.
        let twin = node("gpu", "twin", "192.0.2.2");
        let renamed = node("other-name", "first", "192.0.2.1");
        let rebooted = node("a.lab", "second", "192.0.2.1");
        assert_eq!(
            likenesses(RECORDED, &[renamed, twin.clone()]),
            [Same, Other]
        );

        let both = [rebooted, twin];
        assert_eq!(likenesses(RECORDED, &both), [Same, Other]);
        let of_the_release = RecordedNode {
            name: "a.lab",
            hostname: Some("gpu"),
            ..RecordedNode::default()
        };
        assert_eq!(likenesses(of_the_release, &both), [Same, Other]);
        assert_eq!(likenesses(of_the_release, &both[1..]), [Same]);
    }

    #[test]
    fn each_port_on_loopback_is_a_machine_of_its_own() {
        let recorded = RecordedNode {
            name: "127.0.0.1",
            ..RECORDED
        };
        let mut nodes = [node("127.0.0.1", "second", "192.0.2.1")];
        assert_eq!(likenesses(recorded, &nodes), [Same]);
        nodes[0].port = Some(7000);
        assert_eq!(likenesses(recorded, &nodes), [Other]);
    }

    #[test]
    fn this_machine_is_no_twin_of_a_record_from_before_its_boot() {
        let read = |path| std::fs::read_to_string(path).unwrap().trim().to_owned();
        let hostname = read("/proc/sys/kernel/hostname");
        let mut own = node(&hostname, &read("/proc/sys/kernel/random/boot_id"), "");
        own.hostname = Some(hostname.clone());
        own.local = Some(true);
        own.port = None;
        let nodes = [own];

        let uptime_s = machine::uptime_s().unwrap();
        let made_ago = |age_s| RecordedNode {
            name: &hostname,
            hostname: Some(&hostname),
            age_s: Some(age_s),
            ..RECORDED
        };
        let since_boot = made_ago(uptime_s - 2.0 * CLOCK_MARGIN_S);
        assert_eq!(likenesses(since_boot, &nodes), [Other]);
        assert_eq!(likenesses(made_ago(uptime_s + 3600.0), &nodes), [Same]);
    }
}
