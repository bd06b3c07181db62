//! What a store holds, for people and for programs.

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::ledger::Ledger;
use super::owners::UserNames;
use super::records::{Claim, Drain, DrainedNode};

/// The live claims and the drains. As JSON, it is what `rollcall claims --format json` prints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Listing {
    /// The directory that keeps the claims and drains, if one does.
    pub directory: Option<String>,
    /// The service or NATS that keeps the claims and drains, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Whether the store binds this user alone.
    pub personal: bool,
    /// The store's claims, oldest first, and then any that only nodes hold.
    pub claims: Vec<ListedClaim>,
    /// The drains, in no order.
    pub drains: Vec<ListedDrain>,
    /// The files that cannot be read, each with the cause. While there is one, the store grants
    /// nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
    /// The nodes that could not tell their claims to
    /// [`Client::list_claims`](crate::Client::list_claims). Jobs on them may be missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unasked: Vec<UnaskedNode>,
}

/// A node whose claims are unknown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnaskedNode {
    /// The node's name in the host list. It is `*` if a service or NATS gave no nodes at all.
    pub name: String,
    /// Why the claims are unknown, for a person.
    pub reason: String,
}

impl UnaskedNode {
    pub(crate) fn all(cause: &impl ToString) -> Self {
        Self {
            name: "*".to_owned(),
            reason: cause.to_string(),
        }
    }
}

/// A live claim.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedClaim {
    /// The claim's id.
    pub id: String,
    /// The claim's owner. It is `?` if only nodes hold the claim, and they do not tell this caller.
    pub user: String,
    /// Whether the owner is the user who asks.
    pub mine: bool,
    /// The seconds until the store's record of the claim expires, or 0 if the store has none.
    pub expires_in_s: f64,
    /// What the claim is for.
    pub note: Option<String>,
    /// Whether the claim is that of a job that has started, as with `run` and `alloc`. To release
    /// such a claim does not stop the job.
    #[serde(default)]
    pub job: bool,
    /// Whether the store has the claim. If not, only its nodes hold it, and it cannot be released.
    #[serde(default = "is_in_store_by_default")]
    pub in_store: bool,
    /// The seconds since the claim was granted. An older service does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_s: Option<f64>,
    /// What the claim holds.
    pub nodes: Vec<ListedNode>,
}

/// An older service lists only its store, and does not say so.
fn is_in_store_by_default() -> bool {
    true
}

/// What a claim holds of one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedNode {
    /// The node's name in the host list.
    pub name: String,
    /// Physical cores.
    pub cores: u32,
    /// Memory, in bytes.
    pub bytes: u64,
    /// The UUIDs of the GPUs.
    pub gpus: Vec<String>,
    /// Whether the node holds this part itself. Such a part binds every user, and ends with its job
    /// and not with a release.
    #[serde(default)]
    pub held_by_node: bool,
    /// If the store was told that the node holds this part: the seconds since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) on_node_for_s: Option<f64>,
    // The rest finds the node in a view that has it under another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) hostname: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) boot_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) port: Option<u32>,
}

/// Nodes that a person has taken out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedDrain {
    /// The user who drained the nodes.
    pub user: String,
    /// Why the nodes are drained.
    pub reason: String,
    /// The nodes.
    pub nodes: Vec<DrainedNode>,
}

impl Listing {
    /// Lists `ledger` for `actor`, or else for the user who runs this process.
    pub(crate) async fn of(ledger: Ledger, actor: Option<&Actor>) -> Self {
        let own_uid = rustix::process::geteuid().as_raw();
        let names = UserNames::of_owners(&ledger, actor.is_none().then_some(own_uid)).await;
        let asker = match actor {
            Some(actor) => actor.name.clone(),
            None => names.of(own_uid),
        };

        let mut listing = Self::default();
        for claim in ledger.claims {
            let listed = ListedClaim::new(claim, &names, &asker, ledger.now_s);
            listing.claims.push(listed);
        }
        for drain in ledger.drains {
            listing.drains.push(ListedDrain::new(drain, &names));
        }
        listing
    }
}

impl ListedClaim {
    fn new(claim: Claim, names: &UserNames, asker: &str, now_s: f64) -> Self {
        let mut nodes = Vec::new();
        for part in &claim.nodes {
            let on_node_for_s = claim.on_node_for_s(part, now_s);
            nodes.push(ListedNode {
                name: part.name.clone(),
                cores: part.cores,
                bytes: part.bytes,
                gpus: part.gpus.clone(),
                held_by_node: on_node_for_s.is_some(),
                on_node_for_s: on_node_for_s.map(floor_to_ms),
                hostname: part.hostname.clone(),
                boot_id: part.boot_id.clone(),
                port: part.port,
            });
        }
        let age_s = claim.age_s(now_s).floor();
        let user = names.owner(claim.user.as_deref(), claim.uid);
        Self {
            id: claim.id,
            mine: user == asker,
            user,
            expires_in_s: claim.expires_in_s.ceil(),
            note: claim.note,
            job: claim.job_has_started,
            in_store: true,
            age_s: Some(age_s),
            nodes,
        }
    }

    /// The physical cores that the claim holds on all its nodes together.
    pub fn total_cores(&self) -> u64 {
        self.nodes.iter().map(|node| u64::from(node.cores)).sum()
    }

    /// The memory that the claim holds on all its nodes together, in bytes.
    pub fn total_bytes(&self) -> u64 {
        let amounts = self.nodes.iter().map(|node| node.bytes);
        amounts.fold(0, u64::saturating_add)
    }

    /// How many GPUs the claim holds on all its nodes together.
    pub fn total_gpus(&self) -> usize {
        self.nodes.iter().map(|node| node.gpus.len()).sum()
    }
}

impl ListedDrain {
    fn new(drain: Drain, names: &UserNames) -> Self {
        Self {
            user: names.owner(drain.user.as_deref(), drain.uid),
            reason: drain.reason,
            nodes: drain.nodes,
        }
    }
}

/// Rounds a time in seconds down to whole milliseconds.
fn floor_to_ms(seconds: f64) -> f64 {
    (seconds * 1000.0).floor() / 1000.0
}
