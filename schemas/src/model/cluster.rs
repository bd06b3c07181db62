//! The view of many nodes, which the collector makes and the mapper reads.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::{Availability, Capability, Mounts, Pids, Status, Unavailable};
use crate::xml::{Layout, XmlError, read_document, write_document};
use crate::{IdSet, Words};

elements! {
    /// Many nodes at one moment.
    Cluster {
        children {
            nodes: Vec<Node> = "node",
        }
    }

    /// A node as the collector sees it. Its sections are absent unless it has answered.
    Node [nulls] {
        attributes {
            /// The host as the user wrote it, without scheme, user or port.
            name: String,
            /// Whether it can be used. Only a node that is `up` is mapped.
            state: NodeState,
            /// Why it is not `up`, for a person.
            reason: Option<String>,
            /// The host name that the node reports.
            hostname: Option<String>,
            /// Other names in the host list that turned out to be this node.
            aliases: Option<Words>,
            /// The address at which it was reached; over loopback, its first other one.
            address: Option<String>,
            /// The port of its daemon, if that is asked.
            port: Option<u32>,
            /// True if its daemon is asked over TLS.
            tls: Option<bool>,
            /// Its entry in the host list, if it is asked through ssh, such as `ssh://ana@n1:2222`.
            ssh: Option<String>,
            /// True if it is the machine that asks.
            local: Option<bool>,
            /// Its place in the host list, from 0. Hosts that are excluded keep theirs.
            place: Option<u32>,
            /// True, in a map inside a batch job, if the job does not have it.
            outside_allocation: Option<bool>,
            /// The most ranks that the host list allows here.
            slot_limit: Option<u32>,
            /// Time since its last report arrived, in milliseconds.
            age_ms: Option<u64>,
            /// How far its clock is ahead of ours, in seconds. Only if clocks were asked for.
            clock_ahead_s: Option<f64>,
        }
        children {
            status: Option<Arc<Status>> = "status",
            capability: Option<Arc<Capability>> = "capability",
            availability: Option<Arc<Availability>> = "availability",
            /// Only if processes were asked for.
            pids: Option<Arc<Pids>> = "pids",
            /// Only if mounts were asked for.
            mounts: Option<Arc<Mounts>> = "mounts",
            claimed: Option<Arc<Claimed>> = "claimed",
        }
    }

    /// What live claims hold of a node, and what they leave.
    Claimed {
        attributes {
            /// Physical cores that they hold.
            cores: Option<u32>,
            /// The cores that they were given, each named by its lowest CPU. Nothing is pinned to them.
            core_ids: Option<IdSet>,
            /// Memory that they hold, in bytes.
            bytes: Option<u64>,
            /// The UUIDs of the GPUs that they hold.
            gpus: Option<Words>,
            /// The cores that are free, with each job counted once, whether or not its load shows yet.
            free_cores: Option<f64>,
            /// The memory that is free, counted in the same way, in bytes.
            free_bytes: Option<u64>,
        }
    }
}

keywords! {
    /// Whether a node can be used.
    #[derive(Default, PartialOrd, Ord)]
    NodeState {
        /// Fresh and ready.
        Up = "up",
        /// It answers, but is not ready.
        Unready = "unready",
        /// A person took it out.
        Drained = "drained",
        /// Its last report is too old to trust.
        Late = "late",
        /// It refused, was silent, or does not speak the protocol.
        Down = "down",
        /// We could not ask, through a fault on our side.
        #[default]
        Unknown = "unknown",
    }
}

impl Cluster {
    pub(crate) const TAG: &str = "cluster";

    /// The view of these nodes, in order. Entries that report one boot id and host name are one machine,
    /// which stands once, where it first did, under the name that is in the best state.
    pub fn new(entries: impl IntoIterator<Item = Node>) -> Self {
        let entries: Vec<Node> = entries.into_iter().collect();
        let mut places = HashMap::with_capacity(entries.len());
        let mut distinct = 0;
        let mut place_of = |node| match Node::machine(node).map(|machine| places.entry(machine)) {
            Some(Entry::Occupied(known)) => *known.get(),
            new => {
                new.map(|entry| entry.or_insert(distinct));
                distinct += 1;
                distinct - 1
            }
        };
        let destinations: Vec<usize> = entries.iter().map(&mut place_of).collect();
        if distinct == entries.len() {
            return Self { nodes: entries };
        }
        let mut nodes: Vec<Node> = Vec::with_capacity(distinct);
        for (node, place) in entries.into_iter().zip(destinations) {
            match nodes.get_mut(place) {
                Some(first) => first.absorb(node),
                None => nodes.push(node),
            }
        }
        Self { nodes }
    }

    /// Reads what [`Cluster::write_xml`] wrote.
    pub fn from_xml(xml: &[u8]) -> Result<Self, XmlError> {
        read_document(Self::TAG, xml)
    }

    /// Appends the cluster to `out` as one document, in UTF-8.
    pub fn write_xml(&self, layout: Layout, out: &mut Vec<u8>) {
        write_document(Self::TAG, self, layout, out);
    }
}

impl Node {
    /// The boot id and the reported host name, which together tell one machine from another.
    pub fn machine(&self) -> Option<(&str, &str)> {
        Some((
            self.status.as_ref()?.boot_id.as_deref()?,
            self.hostname.as_deref()?,
        ))
    }

    /// The physical cores that are free and not claimed.
    pub fn free_cores(&self) -> Option<f64> {
        self.claimed
            .as_ref()
            .and_then(|claimed| claimed.free_cores)
            .or_else(|| self.availability.as_ref()?.free_cores())
    }

    /// The memory that is free and not claimed, in bytes.
    pub fn free_bytes(&self) -> Option<u64> {
        self.claimed
            .as_ref()
            .and_then(|claimed| claimed.free_bytes)
            .or_else(|| self.availability.as_ref()?.available_bytes())
    }

    /// How many GPUs it has, and how many of them are whole, idle and not claimed.
    pub fn gpu_counts(&self) -> (usize, usize) {
        let cards = self.capability.as_ref().map_or(&[][..], |all| &all.gpus);
        let claimed = self
            .claimed
            .as_ref()
            .and_then(|claimed| claimed.gpus.as_ref());
        let is_free = |uuid: &&str| {
            let mut states = self.availability.iter().flat_map(|free| &free.gpus);
            states.any(|gpu| gpu.uuid.as_deref() == Some(uuid) && gpu.processes == Some(0))
                && !claimed.is_some_and(|claimed| claimed.contains(uuid))
        };
        let whole = cards
            .iter()
            .filter(|card| card.mig != Some(true))
            .filter_map(|card| card.uuid.as_deref());
        (cards.len(), whole.filter(is_free).count())
    }

    /// As [`Node::gpu_counts`], but a count is absent if the node has not told it.
    pub fn known_gpus(&self) -> (Option<usize>, Option<usize>) {
        let is_told = |gaps: &[Unavailable]| {
            let mut sources = gaps.iter().filter_map(|gap| gap.source.as_deref());
            sources.all(|source| !["gpu", "capability", "availability"].contains(&source))
        };
        let (all, free) = self.gpu_counts();
        let all = self
            .capability
            .as_ref()
            .filter(|it| all > 0 || is_told(&it.unavailable))
            .map(|_| all);
        (
            all,
            all.and(self.availability.as_ref())
                .filter(|it| is_told(&it.unavailable))
                .map(|_| free),
        )
    }

    fn absorb(&mut self, mut twin: Node) {
        if twin.state < self.state {
            std::mem::swap(self, &mut twin);
        }
        self.slot_limit = self.slot_limit.into_iter().chain(twin.slot_limit).min();
        let known = self
            .aliases
            .iter()
            .chain(&twin.aliases)
            .flat_map(Words::iter);
        let others: Vec<&str> = known
            .chain([twin.name.as_str()])
            .filter(|name| *name != self.name)
            .collect();
        self.aliases = (!others.is_empty()).then(|| others.into_iter().collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, boot_id: Option<&str>, hostname: &str, state: NodeState) -> Node {
        let status = Some(Arc::new(Status {
            boot_id: boot_id.map(Into::into),
            ..Status::default()
        }));
        Node {
            name: name.into(),
            hostname: Some(hostname.into()),
            state,
            status,
            ..Node::default()
        }
    }

    #[test]
    fn one_machine_under_two_names_stands_once() {
        let cluster = Cluster::new([
            node("n1", Some("a"), "n1", NodeState::Late),
            node("container", Some("a"), "other", NodeState::Up),
            node("n1-ib", Some("a"), "n1", NodeState::Up),
            node("192.0.2.1", Some("a"), "n1", NodeState::Up),
            node("clone", Some("b"), "n1", NodeState::Up),
            node("no-id-1", None, "n1", NodeState::Up),
            node("no-id-2", None, "n1", NodeState::Up),
        ]);
        let names: Vec<_> = cluster.nodes.iter().map(|node| &node.name).collect();
        assert_eq!(names, ["n1-ib", "container", "clone", "no-id-1", "no-id-2"]);
        assert_eq!(cluster.nodes[0].aliases, Some("n1 192.0.2.1".into()));
    }
}
