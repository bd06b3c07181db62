//! What a store holds, for people and for programs.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::ledger::Ledger;
use super::records::{Claim, Drain, DrainedNode};
use crate::os::thread::run_blocking_within;
use crate::os::user;

/// The live claims and the drains. As JSON, it is what `rollcall claims --format json` prints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Listing {
    /// The directory that keeps them, if one does.
    pub directory: Option<String>,
    /// The service or NATS that keeps them, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Whether they bind this user alone.
    pub personal: bool,
    /// Oldest first.
    pub claims: Vec<ListedClaim>,
    /// In no order.
    pub drains: Vec<ListedDrain>,
    /// The files that count for nothing, each with why.
    #[serde(skip)]
    pub unreadable: Vec<String>,
}

/// A live claim.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedClaim {
    /// What names it.
    pub id: String,
    /// Whose it is.
    pub user: String,
    /// Whether that is who asks.
    pub mine: bool,
    /// The seconds until it expires.
    pub expires_in_s: f64,
    /// What it is for.
    pub note: Option<String>,
    /// What it holds.
    pub nodes: Vec<ListedNode>,
}

impl ListedClaim {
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

/// What a claim holds of one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedNode {
    /// Its name in the host list.
    pub name: String,
    /// Physical cores.
    pub cores: u32,
    /// Memory, in bytes.
    pub bytes: u64,
    /// The UUIDs of its GPUs.
    pub gpus: Vec<String>,
}

/// Nodes that a person has taken out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedDrain {
    /// Who did it.
    pub user: String,
    /// Why.
    pub reason: String,
    /// Which nodes.
    pub nodes: Vec<DrainedNode>,
}

/// The user that a record names, or else its file's owner. It blocks while the system looks that
/// up.
pub(crate) fn owner(named: &Option<String>, uid: u32) -> String {
    named.clone().unwrap_or_else(|| user::name(uid))
}

impl Listing {
    pub(crate) async fn of(ledger: Ledger, actor: Option<&Actor>) -> Self {
        let me = rustix::process::geteuid().as_raw();
        let uids: HashSet<_> = ledger
            .claims
            .iter()
            .map(|it| it.uid)
            .chain(ledger.drains.iter().map(|it| it.uid))
            .chain([me])
            .collect();
        let look_up = move || {
            uids.into_iter()
                .map(|uid| (uid, user::name(uid)))
                .collect::<HashMap<_, _>>()
        };
        let names = run_blocking_within(user::LOOKUP_TIMEOUT, look_up)
            .await
            .unwrap_or_default();
        let owner = |named: Option<String>, uid| {
            named
                .or_else(|| names.get(&uid).cloned())
                .unwrap_or_else(|| uid.to_string())
        };
        let asker = owner(actor.map(|actor| actor.name.clone()), me);
        let claim = |claim: Claim| {
            let nodes = claim.nodes.into_iter().map(|it| ListedNode {
                name: it.name,
                cores: it.cores,
                bytes: it.bytes,
                gpus: it.gpus,
            });
            let (user, expires_in_s) = (owner(claim.user, claim.uid), claim.expires_in_s.ceil());
            ListedClaim {
                id: claim.id,
                mine: user == asker,
                user,
                expires_in_s,
                note: claim.note,
                nodes: nodes.collect(),
            }
        };
        let drain = |drain: Drain| ListedDrain {
            user: owner(drain.user, drain.uid),
            reason: drain.reason,
            nodes: drain.nodes,
        };
        Self {
            claims: ledger.claims.into_iter().map(claim).collect(),
            drains: ledger.drains.into_iter().map(drain).collect(),
            unreadable: ledger.unreadable,
            ..Self::default()
        }
    }
}
