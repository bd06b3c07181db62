//! Claims and drains as they are stored.
//!
//! Callers of several releases share a store. So a field that is added within a version is
//! optional, and a record that lacks it never holds less than one that has it.

use std::collections::BTreeSet;

use rollcall_claims::Share;
use rollcall_claims::count::{Holding, Stage, StoredHolding, Usage};
use rollcall_mapper::{Assignment, Placement};
use rollcall_schemas::model::Node;
use rollcall_support::text::excerpt;
use serde::{Deserialize, Serialize};

use super::lease::Lease;

pub(crate) const VERSION: u32 = 1;
/// A job that was suspended may come back to renew its claim, until this long after it has expired.
pub(crate) const SWEEP_AFTER_S: f64 = 600.0;
const MAX_REASON_CHARS: usize = 1000;

/// Cores, memory and GPUs that are promised to a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    version: u32,
    /// The claim's id. A directory keeps it in the file's name.
    #[serde(skip)]
    pub id: String,
    /// The user who made the claim. A directory keeps that as the file's owner.
    #[serde(skip)]
    pub uid: u32,
    /// The seconds until the claim expires, from when it was read.
    #[serde(skip)]
    pub expires_in_s: f64,
    /// The claim's owner, if a service made the claim for them or NATS keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    /// What the claim is for.
    pub note: Option<String>,
    /// What the claim holds.
    pub nodes: Vec<ClaimedNode>,
    /// When the claim was granted, by the store's clock.
    pub(crate) granted_unix_s: f64,
    /// How long the claim lasts from each renewal.
    pub(crate) lasts_s: f64,
    pub(crate) job_has_started: bool,
    /// The batch job in which the claim was made.
    pub(crate) allocation: Option<String>,
    /// Whether the claim is pending until it has a confirmation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bound_for_nodes: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) confirmation: Option<Confirmation>,
}

/// A job's word that it has got all of its nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Confirmation {
    /// When the store was told, by its own clock.
    pub(crate) at_unix_s: f64,
    /// The names of the nodes that hold their part of the claim themselves.
    pub(crate) on_nodes: BTreeSet<String>,
}

/// What a claim holds of one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClaimedNode {
    /// The node's name in the host list.
    pub name: String,
    /// The host name that the node reported.
    pub hostname: Option<String>,
    /// The boot id that the node reported. It tells machines of one host name apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) boot_id: Option<String>,
    /// The address by which the node was reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    /// The port of the node's daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u32>,
    /// Physical cores.
    pub cores: u32,
    /// Memory, in bytes.
    pub bytes: u64,
    /// The UUIDs of the GPUs.
    pub gpus: Vec<String>,
    /// Those of `gpus` of which the claim holds only a share.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gpu_shares: Vec<Share>,
    pub(crate) core_ids: Vec<u32>,
    /// The node's usage when the claim was granted.
    pub(crate) used_cores: f64,
    pub(crate) used_bytes: u64,
}

/// Nodes that a person has taken out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drain {
    version: u32,
    #[serde(skip)]
    pub(crate) id: String,
    /// The user who made the drain. A directory keeps that as the file's owner.
    #[serde(skip)]
    pub(crate) uid: u32,
    /// The drain's owner, if a service made the drain for them or NATS keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    /// When the drain was made, by the store's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) made_unix_s: Option<f64>,
    pub(crate) reason: String,
    pub(crate) nodes: Vec<DrainedNode>,
}

/// One node of a drain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DrainedNode {
    /// The node's name, as the person wrote it.
    pub name: String,
    /// The host name that the node reported, if it answered.
    pub hostname: Option<String>,
    /// The boot id that the node reported. It tells machines of one host name apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) boot_id: Option<String>,
    /// The address by which the node was reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    /// The port of the node's daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u32>,
}

impl Claim {
    pub(crate) fn new(
        placement: &Placement,
        lease: Lease,
        allocation: Option<String>,
        now_s: f64,
    ) -> Self {
        let assignments = placement.nodes.iter();
        let nodes = assignments.map(|assignment| ClaimedNode::new(assignment, placement));
        Self {
            version: VERSION,
            id: new_id(),
            uid: rustix::process::geteuid().as_raw(),
            expires_in_s: lease.time.as_secs_f64(),
            user: None,
            note: lease.note,
            nodes: nodes.collect(),
            granted_unix_s: now_s,
            lasts_s: lease.time.as_secs_f64(),
            job_has_started: lease.is_for_a_job,
            allocation,
            bound_for_nodes: lease.is_bound_for_nodes,
            confirmation: None,
        }
    }

    /// Those of `names` that are nodes of the claim.
    pub(crate) fn own_nodes_among(&self, names: Vec<String>) -> BTreeSet<String> {
        let own: BTreeSet<_> = self.nodes.iter().map(|node| &node.name).collect();
        names
            .into_iter()
            .filter(|name| own.contains(name))
            .collect()
    }

    /// When the claim expires, if it was last renewed at `renewed_s`. Anyone may have written the
    /// record, so it lasts no longer than the longest lease, whatever it says.
    pub(crate) fn expires_at_s(&self, renewed_s: f64) -> f64 {
        renewed_s + self.lasts_s.min(Lease::LONGEST.as_secs_f64())
    }

    /// The seconds until the claim expires, which are negative once it has. A renewal that lies in
    /// the future counts as made now.
    pub(crate) fn seconds_left(&self, renewed_s: f64, now_s: f64) -> f64 {
        self.expires_at_s(renewed_s.min(now_s)) - now_s
    }

    /// One of the claim's `nodes` as it is counted, when the store's clock shows `now_s`.
    pub(crate) fn holding(&self, part: &ClaimedNode, now_s: f64) -> StoredHolding {
        let holding = Holding {
            id: self.id.clone(),
            cores: part.cores,
            core_ids: part.core_ids.clone(),
            bytes: part.bytes,
            gpus: part.gpus.clone(),
            gpu_shares: part.gpu_shares.clone(),
            usage_before: Usage {
                cores: part.used_cores.max(0.0),
                bytes: part.used_bytes,
            },
            age_s: self.age_s(now_s),
            stage: self.stage(),
            allocation: self.allocation.clone(),
        };
        StoredHolding {
            holding,
            on_node_for_s: self.on_node_for_s(part, now_s),
        }
    }

    pub(crate) fn age_s(&self, now_s: f64) -> f64 {
        (now_s - self.granted_unix_s).max(0.0)
    }

    /// If the node of `part` holds the claim too: the seconds since the store was told of that.
    pub(crate) fn on_node_for_s(&self, part: &ClaimedNode, now_s: f64) -> Option<f64> {
        let confirmation = self.confirmation.as_ref()?;
        if !confirmation.on_nodes.contains(&part.name) {
            return None;
        }
        Some((now_s - confirmation.at_unix_s).max(0.0))
    }

    fn stage(&self) -> Stage {
        if self.bound_for_nodes && self.confirmation.is_none() {
            Stage::Pending
        } else if self.job_has_started {
            Stage::Started
        } else {
            Stage::Reserved
        }
    }
}

impl ClaimedNode {
    fn new(assignment: &Assignment, placement: &Placement) -> Self {
        let node = &assignment.node;
        let shares = placement.gpu_shares_of(assignment);
        let usage = Usage::of(node);
        Self {
            name: node.name.clone(),
            hostname: node.hostname.clone(),
            boot_id: boot_id_of(node),
            address: node.address.clone(),
            port: node.port,
            cores: assignment.slots.saturating_mul(placement.cores_per_rank),
            bytes: placement.bytes_of(assignment),
            gpus: assignment.distinct_gpus(),
            gpu_shares: shares.iter().map(Share::from).collect(),
            core_ids: assignment.core_ids.clone(),
            used_cores: usage.cores,
            used_bytes: usage.bytes,
        }
    }
}

impl Drain {
    pub(crate) fn new(nodes: &[Node], reason: &str) -> Self {
        Self {
            version: VERSION,
            id: new_id(),
            uid: rustix::process::geteuid().as_raw(),
            user: None,
            made_unix_s: None,
            reason: excerpt(reason, MAX_REASON_CHARS),
            nodes: nodes.iter().map(DrainedNode::from).collect(),
        }
    }
}

impl From<&Node> for DrainedNode {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            hostname: node.hostname.clone(),
            boot_id: boot_id_of(node),
            address: node.address.clone(),
            port: node.port,
        }
    }
}

fn new_id() -> String {
    format!("{:010x}", fastrand::u64(..1 << 40))
}

fn boot_id_of(node: &Node) -> Option<String> {
    node.status.as_ref()?.boot_id.clone()
}
