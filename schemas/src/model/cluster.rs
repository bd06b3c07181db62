//! The view of many nodes, which the collector makes and the mapper reads.

use std::collections::HashMap;
use std::sync::Arc;

use super::availability::Availability;
use super::capability::Capability;
use super::document::pending_gaps;
use super::gpu::GpuShare;
use super::processes::Pids;
use super::slurm::SlurmNode;
use super::status::Status;
use super::storage::Mounts;
use crate::xml::{XmlError, read_document, write_document};
use crate::{IdSet, Layout, Words};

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
            /// Whether the node can be used. Only a node that is `up` is mapped.
            state: NodeState,
            /// Why the node is not `up`, for a person.
            reason: Option<String>,
            /// The host name that the node reports.
            hostname: Option<String>,
            /// Other names in the host list that turned out to be this node.
            aliases: Option<Words>,
            /// Where the host list says that the node is reached, if that is not at its name:
            /// Ansible's `ansible_host`, or Slurm's `NodeAddr`.
            reached_at: Option<String>,
            /// The address at which the node was reached. If that is a loopback address, this is
            /// the first `address` of its capability.
            address: Option<String>,
            /// The port of the node's daemon, if the node is asked through one.
            port: Option<u32>,
            /// True if the node's daemon is asked over TLS.
            tls: Option<bool>,
            /// For a node that is asked through ssh, its entry in the host list, such as
            /// `ssh://ana@n1:2222`.
            ssh: Option<String>,
            /// True if the node is the machine that asks.
            local: Option<bool>,
            /// The node's place in the host list, from 0. Excluding a host does not renumber the
            /// others.
            place: Option<u32>,
            /// True, in a map inside a batch job, if the node is not one of the job's.
            outside_allocation: Option<bool>,
            /// In a map inside a Slurm job, the flags with which `srun` gives a step all of the
            /// job's GPUs here.
            srun_flags: Option<Words>,
            /// The most ranks that the host list allows here.
            slot_limit: Option<u32>,
            /// Time since the node's last report arrived, in milliseconds.
            age_ms: Option<u64>,
            /// How far the node's clock is ahead of the collector's, in seconds. Present only if
            /// clocks were asked for.
            clock_ahead_s: Option<f64>,
        }
        children {
            status: Option<Arc<Status>> = "status",
            capability: Option<Arc<Capability>> = "capability",
            availability: Option<Arc<Availability>> = "availability",
            /// Present only if processes were asked for.
            pids: Option<Arc<Pids>> = "pids",
            /// Present only if mounts were asked for.
            mounts: Option<Arc<Mounts>> = "mounts",
            claimed: Option<Arc<Claimed>> = "claimed",
            slurm: Option<Arc<SlurmNode>> = "slurm",
            /// What the doctor has found.
            findings: Vec<NodeFinding> = "finding",
        }
    }

    /// Something that is wrong with a node.
    NodeFinding [rare] {
        attributes {
            /// The kind of fault, such as `slow`.
            kind: String,
            /// The fault and its evidence, for a person.
            message: String,
            /// True if a job gets the node only when the others do not suffice.
            suspect: Option<bool>,
            /// Since when the fault has been seen at every look, in seconds since 1970.
            since_unix_s: Option<u64>,
        }
    }

    /// What live claims hold of a node, and what they leave.
    Claimed {
        attributes {
            /// The physical cores that the claims hold.
            cores: Option<u32>,
            /// The cores that the claims were given, each named by its lowest CPU. Nothing is
            /// pinned to them.
            core_ids: Option<IdSet>,
            /// The memory that the claims hold, in bytes.
            bytes: Option<u64>,
            /// The UUIDs of the GPUs that the claims hold.
            gpus: Option<Words>,
            /// The cores that are free, with each job counted once, whether or not its load shows
            /// yet.
            free_cores: Option<f64>,
            /// The memory that is free, counted in the same way, in bytes.
            free_bytes: Option<u64>,
            /// True if one of the claims is of a job that has yet to get all its nodes, so that it
            /// may end in a moment.
            pending: Option<bool>,
        }
        children {
            /// The sum of the shares, for each of `gpus` that no claim holds as a whole.
            gpu_shares: Vec<GpuShare> = "gpu_share",
        }
    }
}

keywords! {
    /// Whether a node can be used.
    #[derive(Default, PartialOrd, Ord)]
    NodeState {
        /// The node's report is fresh, and says that it is ready.
        Up = "up",
        /// The node answers, but is not ready.
        Unready = "unready",
        /// A person has taken the node out of use.
        Drained = "drained",
        /// The node's last report is too old to trust.
        Late = "late",
        /// The node refused the connection, was silent, or does not speak the protocol.
        Down = "down",
        /// The node could not be asked, through a fault on the collector's side.
        #[default]
        Unknown = "unknown",
    }
}

impl Cluster {
    pub(crate) const TAG: &str = "cluster";

    /// The view of these nodes, in order.
    ///
    /// Entries that report the same boot id and host name are one machine. That machine is listed
    /// once, in the place of its first entry, and under the name of the entry in the best state.
    pub fn new(entries: impl IntoIterator<Item = Node>) -> Self {
        let entries: Vec<Node> = entries.into_iter().collect();

        let mut index_by_machine = HashMap::with_capacity(entries.len());
        let mut indices = Vec::with_capacity(entries.len());
        let mut machine_count = 0;
        for entry in &entries {
            let index = match entry.machine() {
                Some(machine) => *index_by_machine.entry(machine).or_insert(machine_count),
                None => machine_count,
            };
            if index == machine_count {
                machine_count += 1;
            }
            indices.push(index);
        }
        // Most clusters have no duplicates, and then no node needs to be moved.
        if machine_count == entries.len() {
            return Self { nodes: entries };
        }

        let mut nodes: Vec<Node> = Vec::with_capacity(machine_count);
        for (entry, index) in entries.into_iter().zip(indices) {
            match nodes.get_mut(index) {
                Some(node) => node.merge(entry),
                None => nodes.push(entry),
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
        let boot_id = self.status.as_ref()?.boot_id.as_deref()?;
        let hostname = self.hostname.as_deref()?;
        Some((boot_id, hostname))
    }

    /// The name or the address to connect to. The node's name may be known to its host list alone.
    #[doc(hidden)]
    pub fn reachable_name(&self) -> &str {
        self.reached_at.as_deref().unwrap_or(&self.name)
    }

    /// Removes who and what from the node's claims, its GPUs' holders and Slurm's jobs, for a reader
    /// who may not see its processes.
    #[doc(hidden)]
    pub fn hide_holders(&mut self) {
        if let Some(availability) = &mut self.availability
            && availability.names_holders()
        {
            Arc::make_mut(availability).hide_holders();
        }
        if let Some(slurm) = &mut self.slurm
            && slurm.names_holders()
        {
            Arc::make_mut(slurm).hide_holders();
        }
    }

    /// Whether [`Node::hide_holders`] would remove anything.
    #[doc(hidden)]
    pub fn names_holders(&self) -> bool {
        let availability = self.availability.as_deref();
        availability.is_some_and(Availability::names_holders)
            || self.slurm.as_deref().is_some_and(SlurmNode::names_holders)
    }

    /// Whether the node admits only some users, or has limits for single ones.
    #[doc(hidden)]
    pub fn tells_users_apart(&self) -> bool {
        let status = self.status.as_ref();
        let availability = self.availability.as_ref();
        status.is_some_and(|status| status.admit.is_some())
            || availability.is_some_and(|availability| !availability.user_limits.is_empty())
    }

    /// The first finding that makes the node a suspect.
    pub fn suspicion(&self) -> Option<&NodeFinding> {
        let mut findings = self.findings.iter();
        findings.find(|finding| finding.suspect == Some(true))
    }

    /// As [`Document::is_pending`](super::Document::is_pending), for the node's last report.
    #[doc(hidden)]
    pub fn is_pending(&self, with_gpus: bool) -> bool {
        let mut gaps = pending_gaps(&self.status, &self.capability, &self.availability);
        gaps.any(|gap| with_gpus || !gap.is_of_gpus())
    }

    /// The physical cores that are free and not claimed.
    pub fn free_cores(&self) -> Option<f64> {
        let after_claims = self.claimed.as_ref().and_then(|claimed| claimed.free_cores);
        after_claims.or_else(|| self.availability.as_ref()?.free_cores())
    }

    /// The memory that is free and not claimed, in bytes.
    pub fn free_bytes(&self) -> Option<u64> {
        let after_claims = self.claimed.as_ref().and_then(|claimed| claimed.free_bytes);
        after_claims.or_else(|| self.availability.as_ref()?.available_bytes())
    }

    /// Merges another entry of the same machine into this one. The entry in the better state stays,
    /// with the other's name as an alias and the lower of the two slot limits.
    fn merge(&mut self, mut other: Node) {
        if other.state < self.state {
            std::mem::swap(self, &mut other);
        }
        self.slot_limit = self.slot_limit.into_iter().chain(other.slot_limit).min();
        let aliases: Vec<&str> = self
            .aliases
            .iter()
            .chain(&other.aliases)
            .flat_map(Words::iter)
            .chain([other.name.as_str()])
            .filter(|name| *name != self.name)
            .collect();
        self.aliases = (!aliases.is_empty()).then(|| aliases.into_iter().collect());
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
