//! Claims and drains as they are stored: a JSON file each.

use rollcall_mapper::{Assignment, Placement};
use rollcall_schemas::model::Node;
use rollcall_support::text::excerpt;
use serde::{Deserialize, Serialize};

use super::lease::Lease;

pub(crate) const VERSION: u32 = 1;
/// A job that was suspended may come back to renew its claim, until this long after it has expired.
pub(crate) const SWEEP_AFTER_S: f64 = 600.0;
/// After this long, a job's load is taken to show.
const YOUTH_S: f64 = 60.0;

/// Cores, memory and GPUs that are promised to a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    version: u32,
    /// What names it. This is its file's name.
    #[serde(skip)]
    pub id: String,
    /// Who made it. This is its file's owner.
    #[serde(skip)]
    pub uid: u32,
    /// The seconds until it expires, when it was read.
    #[serde(skip)]
    pub expires_in_s: f64,
    /// Whose it is, if a service made it for them or NATS keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    /// What it is for.
    pub note: Option<String>,
    /// What it holds.
    pub nodes: Vec<ClaimedNode>,
    /// By the store's clock.
    pub(crate) granted_unix_s: f64,
    /// From when its file was last touched.
    pub(crate) lasts_s: f64,
    job_has_started: bool,
    /// The batch job that it was made in.
    pub(crate) allocation: Option<String>,
}

/// What a claim holds of one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClaimedNode {
    /// Its name in the host list.
    pub name: String,
    /// The host name that it reported.
    pub hostname: Option<String>,
    /// Physical cores.
    pub cores: u32,
    /// Memory, in bytes.
    pub bytes: u64,
    /// The UUIDs of its GPUs.
    pub gpus: Vec<String>,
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
    /// Who did it. This is its file's owner.
    #[serde(skip)]
    pub uid: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    /// Why.
    pub reason: String,
    /// Which nodes.
    pub nodes: Vec<DrainedNode>,
}

/// One node of a drain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DrainedNode {
    /// Its name, as the person wrote it.
    pub name: String,
    /// The host name that it reported, if it answered.
    pub hostname: Option<String>,
}

impl From<&Node> for DrainedNode {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            hostname: node.hostname.clone(),
        }
    }
}

fn new_id() -> String {
    format!("{:010x}", fastrand::u64(..1 << 40))
}

/// The cores and the bytes that are in use, where they are known.
pub(crate) fn usage(node: &Node) -> (Option<f64>, Option<u64>) {
    let Some((all, free)) = node.capability.as_ref().zip(node.availability.as_ref()) else {
        return (None, None);
    };
    let cores = all
        .usable_cores()
        .zip(free.free_cores())
        .map(|(all, free)| (f64::from(all) - free).max(0.0));
    (
        cores,
        all.usable_bytes()
            .zip(free.available_bytes())
            .map(|(all, free)| all.saturating_sub(free)),
    )
}

impl Claim {
    pub(crate) fn new(
        placement: &Placement,
        lease: Lease,
        allocation: Option<String>,
        now_s: f64,
    ) -> Self {
        let node = |given: &Assignment| ClaimedNode {
            name: given.node.name.clone(),
            hostname: given.node.hostname.clone(),
            cores: given.slots.saturating_mul(placement.cores_per_rank),
            bytes: placement
                .bytes_per_rank
                .unwrap_or(0)
                .saturating_mul(given.slots.into()),
            gpus: given.gpus.clone(),
            core_ids: given.core_ids.clone(),
            used_cores: usage(&given.node).0.unwrap_or(0.0),
            used_bytes: usage(&given.node).1.unwrap_or(0),
        };
        Self {
            version: VERSION,
            id: new_id(),
            uid: rustix::process::geteuid().as_raw(),
            expires_in_s: lease.time.as_secs_f64(),
            user: None,
            note: lease.note,
            nodes: placement.nodes.iter().map(node).collect(),
            granted_unix_s: now_s,
            lasts_s: lease.time.as_secs_f64(),
            job_has_started: lease.is_for_a_job,
            allocation,
        }
    }

    pub(crate) fn file_name(id: &str) -> String {
        format!("claim-{id}.json")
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

    /// Whether its job's load may not show yet.
    pub(crate) fn is_young(&self, now_s: f64) -> bool {
        !self.job_has_started || now_s - self.granted_unix_s < YOUTH_S
    }
}

impl Drain {
    pub(crate) fn new(nodes: Vec<DrainedNode>, reason: &str) -> Self {
        Self {
            version: VERSION,
            id: new_id(),
            uid: rustix::process::geteuid().as_raw(),
            user: None,
            reason: excerpt(reason, 1000),
            nodes,
        }
    }

    pub(crate) fn file_name(&self) -> String {
        format!("drain-{}.json", self.id)
    }
}
