//! What claims leave of a node. Every count of claims is made here.
//!
//! A claim is kept by its node, by a store, or by both. The rules are:
//!
//! 1. A claim that is in both counts once.
//! 2. Once a node has taken a claim, the node knows best. If it no longer reports the claim, the
//!    job has ended, whatever the store says.
//! 3. Inside a batch job, only the claims that were made in that job count, since the batch system
//!    keeps all others off its cores.
//! 4. A job counts once, whether or not its load shows yet. What is taken is the largest of: the
//!    usage now; all claims together; and for each young claim, the usage before it plus that claim
//!    and all later ones.
//! 5. A GPU is shared if every claim on it is a share. Otherwise it is claimed as a whole.

use std::collections::{BTreeMap, BTreeSet};

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{Claimed, GpuShare, Node, NodeClaim};

use crate::share::{self, Share};

/// A job's load is taken to show once it has run for this long.
const YOUTH_S: f64 = 60.0;
/// A job gets all its nodes or gives up well within this time. A claim that stays pending for
/// longer is that of a caller that hangs, and is not worth waiting for.
const LONGEST_PENDING_S: f64 = 10.0;
/// Covers the time that a report spends on the network, and a store whose clock is coarse.
const CLOCK_MARGIN_S: f64 = 1.0;
/// A claim's id has only letters and digits.
const ID_OF_NO_CLAIM: &str = "-";

/// What one claim holds of one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Holding {
    pub id: String,
    pub cores: u32,
    pub core_ids: Vec<u32>,
    pub bytes: u64,
    pub gpus: Vec<String>,
    /// Those of `gpus` of which it holds only a share.
    pub gpu_shares: Vec<Share>,
    /// The node's usage when the job was placed.
    pub usage_before: Usage,
    pub age_s: f64,
    pub stage: Stage,
    /// The batch job in which the claim was made.
    pub allocation: Option<String>,
}

/// How far a claim's job has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    /// The job may start at any time, as after `map --claim`.
    #[default]
    Reserved,
    /// The job is asking its nodes, and gives the claim up unless all agree.
    Pending,
    /// The job started when the claim was made.
    Started,
}

/// How much of a node is in use, by claimed jobs and by anything else.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub cores: f64,
    pub bytes: u64,
}

/// A holding that a store keeps.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StoredHolding {
    pub holding: Holding,
    /// If the node has taken the claim too: the time since the store was told of that.
    pub on_node_for_s: Option<f64>,
}

/// For whom claims are counted, and when.
#[derive(Debug, Clone, Copy, Default)]
pub struct Viewpoint<'a> {
    /// The batch job that the caller is in.
    pub allocation: Option<&'a str>,
    /// The id of the caller's own claim, which it gives up in exchange for a new one.
    pub replaced: Option<&'a str>,
    /// The time from the making of the view of the nodes to the reading of the store.
    pub view_age_s: f64,
}

impl Viewpoint<'_> {
    /// Whether a claim with this id, which was made in this batch job, binds the caller.
    pub fn is_bound_by(&self, id: &str, allocation: Option<&str>) -> bool {
        let is_in_scope = self.allocation.is_none() || self.allocation == allocation;
        is_in_scope && self.replaced != Some(id)
    }
}

/// What the claims on `node` and those in a store hold together. `None` stands for no claim.
pub fn count(node: &Node, stored: &[StoredHolding], viewpoint: Viewpoint<'_>) -> Option<Claimed> {
    let mut unmatched: Vec<Holding> = reported_claims(node).iter().map(Holding::from).collect();
    let mut holdings = Vec::with_capacity(unmatched.len() + stored.len());
    for part in stored {
        let id = &part.holding.id;
        match unmatched.iter().position(|reported| reported.id == *id) {
            Some(position) => {
                let mut in_both = unmatched.swap_remove(position);
                in_both.absorb(&part.holding);
                holdings.push(in_both);
            }
            None if has_ended(node, part, viewpoint.view_age_s) => {}
            None => holdings.push(part.holding.clone()),
        }
    }
    holdings.append(&mut unmatched);
    holdings.retain(|holding| viewpoint.is_bound_by(&holding.id, holding.allocation.as_deref()));
    if holdings.is_empty() {
        return None;
    }
    Some(total(node, &holdings))
}

/// Whether `node` shows that the job of a stored claim has ended there. It does so by a report that
/// lacks the claim, and that was made after the node had taken it.
pub fn has_ended(node: &Node, stored: &StoredHolding, view_age_s: f64) -> bool {
    let Some(on_node_for_s) = stored.on_node_for_s else {
        return false;
    };
    let availability = node.availability.as_deref();
    let Some(read_ms_ago) = availability.and_then(|report| report.claims_age_ms) else {
        return false;
    };
    let report_age_ms = read_ms_ago.saturating_add(node.age_ms.unwrap_or(0));
    let report_age_s = report_age_ms as f64 / 1000.0 + view_age_s;

    let id = Some(&stored.holding.id);
    let mut claims = reported_claims(node).iter();
    on_node_for_s > report_age_s + CLOCK_MARGIN_S && !claims.any(|claim| claim.id.as_ref() == id)
}

/// What `node.claimed` holds beyond the claims that the node reports, as one holding. That is the
/// part of a store which somebody else has counted, as a service does. `None` stands for nothing.
pub fn counted_elsewhere(node: &Node) -> Option<StoredHolding> {
    let claimed = node.claimed.as_deref()?;
    let claimed_cores = claimed.cores.unwrap_or(0);
    let claimed_bytes = claimed.bytes.unwrap_or(0);
    let gpus = claimed.gpus.iter().flat_map(|uuids| uuids.iter());
    let mut rest = Holding {
        id: ID_OF_NO_CLAIM.to_owned(),
        cores: claimed_cores,
        core_ids: claimed.core_ids.iter().flat_map(IdSet::iter).collect(),
        bytes: claimed_bytes,
        gpus: gpus.map(str::to_owned).collect(),
        gpu_shares: claimed.gpu_shares.iter().map(Share::from).collect(),
        // The rest stands first among the young claims, and so brings the usage before them.
        age_s: f64::INFINITY,
        ..Holding::default()
    };
    for own in reported_claims(node).iter().map(Holding::from) {
        rest.cores = rest.cores.saturating_sub(own.cores);
        rest.bytes = rest.bytes.saturating_sub(own.bytes);
        rest.core_ids.retain(|id| !own.core_ids.contains(id));
        rest.subtract_gpus_of(&own);
    }
    if rest.cores == 0 && rest.bytes == 0 && rest.gpus.is_empty() {
        return None;
    }

    if let Some(usable) = usable_cores(node)
        && let Some(free) = claimed.free_cores
    {
        rest.usage_before.cores = (usable - free - f64::from(claimed_cores)).max(0.0);
    }
    if let Some(usable) = usable_bytes(node)
        && let Some(free) = claimed.free_bytes
    {
        rest.usage_before.bytes = usable.saturating_sub(free).saturating_sub(claimed_bytes);
    }
    Some(StoredHolding {
        holding: rest,
        on_node_for_s: None,
    })
}

/// The claims that `node` holds itself.
pub fn reported_claims(node: &Node) -> &[NodeClaim] {
    match &node.availability {
        Some(availability) => &availability.claims,
        None => &[],
    }
}

fn total(node: &Node, holdings: &[Holding]) -> Claimed {
    let mut cores = 0_u32;
    let mut bytes = 0_u64;
    let mut core_ids = BTreeSet::new();
    let mut gpus = BTreeSet::new();
    for holding in holdings {
        cores = cores.saturating_add(holding.cores);
        bytes = bytes.saturating_add(holding.bytes);
        core_ids.extend(holding.core_ids.iter().filter(|id| **id <= IdSet::MAX_ID));
        gpus.extend(&holding.gpus);
    }

    let expected = usage_once_young_jobs_show(holdings);
    let mut claimed = Claimed::default();
    if let Some(usable) = usable_cores(node)
        && let Some(busy) = busy_cores(node)
    {
        let taken = busy.max(cores.into()).max(expected.cores);
        let free = (usable - taken).max(0.0);
        claimed.free_cores = Some((free * 100.0).round() / 100.0);
    }
    if let Some(usable) = usable_bytes(node)
        && let Some(used) = used_bytes(node)
    {
        let taken = used.max(bytes).max(expected.bytes);
        claimed.free_bytes = Some(usable.saturating_sub(taken));
    }
    claimed.cores = Some(cores);
    claimed.bytes = Some(bytes);
    claimed.core_ids = Some(core_ids.into_iter().collect());
    claimed.gpus = (!gpus.is_empty()).then(|| gpus.into_iter().collect());
    claimed.gpu_shares = total_shares(holdings);
    claimed.pending = holdings.iter().any(Holding::may_end_soon).then_some(true);
    claimed
}

/// The sum of the shares of each GPU that no holding has as a whole.
fn total_shares(holdings: &[Holding]) -> Vec<GpuShare> {
    let mut sums = BTreeMap::<&str, Share>::new();
    for share in holdings.iter().flat_map(|holding| &holding.gpu_shares) {
        sums.entry(&share.uuid)
            .and_modify(|sum| sum.add(share))
            .or_insert_with(|| share.clone());
    }
    sums.retain(|uuid, _| !holdings.iter().any(|holding| holding.has_whole_gpu(uuid)));
    sums.values().map(GpuShare::from).collect()
}

/// The highest usage that any young claim foretells: the usage before it, plus that claim and all
/// later ones. The oldest alone would miss a load that began between two claims.
fn usage_once_young_jobs_show(holdings: &[Holding]) -> Usage {
    let mut young: Vec<_> = holdings
        .iter()
        .filter(|holding| holding.is_young())
        .collect();
    young.sort_by(|a, b| a.age_s.total_cmp(&b.age_s));

    let mut since = Usage::default();
    let mut highest = Usage::default();
    for of_one_age in young.chunk_by(|a, b| a.age_s == b.age_s) {
        for holding in of_one_age {
            since.cores += f64::from(holding.cores);
            since.bytes = since.bytes.saturating_add(holding.bytes);
        }
        for holding in of_one_age {
            let before = holding.usage_before;
            highest.cores = highest.cores.max(before.cores + since.cores);
            highest.bytes = highest.bytes.max(before.bytes.saturating_add(since.bytes));
        }
    }
    highest
}

impl Holding {
    /// Whether the job's load may not show yet.
    fn is_young(&self) -> bool {
        self.stage == Stage::Reserved || self.age_s < YOUTH_S
    }

    fn has_whole_gpu(&self, uuid: &str) -> bool {
        self.gpus.iter().any(|own| own == uuid) && share::of_card(&self.gpu_shares, uuid).is_none()
    }

    /// Takes the GPUs of `part` out of this sum of holdings. A shared GPU stays while the sum has
    /// more ranks on it.
    fn subtract_gpus_of(&mut self, part: &Self) {
        let mut was_shared = Vec::new();
        for sum in &mut self.gpu_shares {
            if let Some(share) = share::of_card(&part.gpu_shares, &sum.uuid) {
                sum.ranks = sum.ranks.saturating_sub(share.ranks);
                sum.bytes = sum.bytes.saturating_sub(share.bytes);
                was_shared.push(&share.uuid);
            }
        }
        self.gpu_shares.retain(|sum| sum.ranks > 0);
        self.gpus.retain(|uuid| {
            let is_used_up =
                was_shared.contains(&uuid) && share::of_card(&self.gpu_shares, uuid).is_none();
            !is_used_up && !part.has_whole_gpu(uuid)
        });
    }

    fn may_end_soon(&self) -> bool {
        self.stage == Stage::Pending && self.age_s < LONGEST_PENDING_S
    }

    /// Merges the store's record of this claim into the node's. The two should agree. Any user can
    /// give a claim of theirs the same id, though, so the result is never less than the store's.
    fn absorb(&mut self, stored: &Self) {
        self.cores = self.cores.max(stored.cores);
        self.bytes = self.bytes.max(stored.bytes);
        self.core_ids.extend(&stored.core_ids);
        self.gpus.extend_from_slice(&stored.gpus);
        self.gpu_shares.clone_from(&stored.gpu_shares);
        self.usage_before = stored.usage_before;
        self.age_s = stored.age_s;
        self.allocation.clone_from(&stored.allocation);
        if stored.stage == Stage::Reserved {
            self.stage = Stage::Reserved;
        }
    }
}

impl From<&NodeClaim> for Holding {
    fn from(claim: &NodeClaim) -> Self {
        let gpus = claim.gpus.iter().flat_map(|uuids| uuids.iter());
        Self {
            id: claim.id.clone().unwrap_or_default(),
            cores: claim.cores.unwrap_or(0),
            core_ids: claim.core_ids.iter().flat_map(IdSet::iter).collect(),
            bytes: claim.memory_bytes.unwrap_or(0),
            gpus: gpus.map(str::to_owned).collect(),
            gpu_shares: claim.gpu_shares.iter().map(Share::from).collect(),
            usage_before: Usage {
                cores: claim.used_cores.unwrap_or(0.0).max(0.0),
                bytes: claim.used_bytes.unwrap_or(0),
            },
            age_s: claim.age_s.unwrap_or(0.0),
            stage: match claim.pending {
                Some(true) => Stage::Pending,
                _ => Stage::Started,
            },
            allocation: claim.allocation.clone(),
        }
    }
}

impl Usage {
    /// What is in use on `node` now. A figure that the node has not reported counts as 0, which is
    /// safe since such a node gets no job that needs it.
    pub fn of(node: &Node) -> Self {
        Self {
            cores: busy_cores(node).unwrap_or(0.0),
            bytes: used_bytes(node).unwrap_or(0),
        }
    }
}

fn usable_cores(node: &Node) -> Option<f64> {
    node.capability.as_ref()?.usable_cores().map(f64::from)
}

fn usable_bytes(node: &Node) -> Option<u64> {
    node.capability.as_ref()?.usable_bytes()
}

fn busy_cores(node: &Node) -> Option<f64> {
    let free = node.availability.as_ref()?.free_cores()?;
    Some((usable_cores(node)? - free).max(0.0))
}

fn used_bytes(node: &Node) -> Option<u64> {
    let available = node.availability.as_ref()?.available_bytes()?;
    Some(usable_bytes(node)?.saturating_sub(available))
}
