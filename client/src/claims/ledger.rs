//! What a store holds, and what that means for a view of the cluster.

use std::collections::{HashMap, HashSet};

use rollcall_claims::count::StoredHolding;
use rollcall_schemas::model::{Node, NodeState};
use rollcall_support::text::excerpt;

use super::records::{Claim, ClaimedNode, Drain};

/// The live claims and the drains at one moment.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    /// Oldest first.
    pub(crate) claims: Vec<Claim>,
    /// In no order.
    pub(crate) drains: Vec<Drain>,
    /// The files that count for nothing, each with why.
    pub(crate) unreadable: Vec<String>,
    pub(crate) now_s: f64,
    /// Files that can go.
    pub(crate) litter: Vec<String>,
}

/// Finds nodes by the names in a record.
struct Index<'a> {
    nodes: &'a [Node],
    by_name: HashMap<String, Vec<usize>>,
}

/// Many machines call themselves `localhost`.
fn telling(hostname: &Option<String>) -> Option<&str> {
    hostname
        .as_deref()
        .filter(|name| !name.starts_with("localhost"))
}

impl<'a> Index<'a> {
    fn of(nodes: &'a [Node]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (place, node) in nodes.iter().enumerate() {
            let names = node
                .aliases
                .iter()
                .flat_map(|aliases| aliases.iter())
                .chain([&*node.name])
                .chain(telling(&node.hostname));
            names.for_each(|name| by_name.entry(name.to_lowercase()).or_default().push(place));
        }
        Self { nodes, by_name }
    }

    /// Daemons on several ports of one host share a listed name, and only their host names tell
    /// them apart.
    fn find(&self, name: &str, hostname: &Option<String>) -> Vec<usize> {
        let named = |name: &str| {
            self.by_name
                .get(&name.to_lowercase())
                .into_iter()
                .flatten()
                .copied()
        };
        let is_other = |place: &usize| {
            let (own, recorded) = (telling(&self.nodes[*place].hostname), telling(hostname));
            let is_shared = name.starts_with("127.")
                || ["localhost", "::1"].contains(&name)
                || named(name).any(|other| other != *place);
            is_shared
                && own
                    .zip(recorded)
                    .is_some_and(|(own, recorded)| !own.eq_ignore_ascii_case(recorded))
        };
        let mut places: Vec<_> = named(name)
            .filter(|place| !is_other(place))
            .chain(telling(hostname).into_iter().flat_map(named))
            .collect();
        places.sort_unstable();
        places.dedup();
        places
    }
}

impl Ledger {
    /// Marks the `nodes` that are drained, and returns what the claims hold of each, in order. The
    /// list is empty if the ledger is.
    pub(crate) fn apply(&self, nodes: &mut [Node]) -> Vec<Vec<StoredHolding>> {
        if self.claims.is_empty() && self.drains.is_empty() {
            return Vec::new();
        }
        let index = Index::of(nodes);
        let mut holdings = vec![Vec::new(); nodes.len()];
        for claim in &self.claims {
            for part in &claim.nodes {
                for found in index.find(&part.name, &part.hostname) {
                    holdings[found].push(claim.holding(part, self.now_s));
                }
            }
        }
        let mut drained = Vec::new();
        for drain in &self.drains {
            for node in &drain.nodes {
                for found in index.find(&node.name, &node.hostname) {
                    drained.push((found, drain));
                }
            }
        }
        for (found, drain) in drained {
            nodes[found].state = NodeState::Drained;
            nodes[found].reason = Some(excerpt(&drain.reason, 300));
        }
        holdings
    }

    /// Whether another claim has got one of its nodes while it was expired. It must then not come
    /// back.
    pub(crate) fn has_overtaken(&self, claim: &Claim, renewed_s: f64) -> bool {
        let names = |node: &'_ ClaimedNode| {
            [Some(&*node.name), telling(&node.hostname)]
                .into_iter()
                .flatten()
                .map(str::to_lowercase)
                .collect::<Vec<_>>()
        };
        let own: HashSet<_> = claim.nodes.iter().flat_map(names).collect();
        let later = self
            .claims
            .iter()
            .filter(|other| other.granted_unix_s >= claim.expires_at_s(renewed_s));
        later
            .flat_map(|other| &other.nodes)
            .flat_map(names)
            .any(|name| own.contains(&name))
    }

    /// Each drain that has any of `nodes`: as it is without them, and their names.
    pub(crate) fn without(self, nodes: &[Node]) -> Vec<(Drain, Vec<String>)> {
        let index = Index::of(nodes);
        let cut = |mut drain: Drain| {
            let mut names = Vec::new();
            drain.nodes.retain(|node| {
                let places = index.find(&node.name, &node.hostname);
                names.extend(places.iter().map(|place| nodes[*place].name.clone()));
                places.is_empty()
            });
            (!names.is_empty()).then_some((drain, names))
        };
        self.drains.into_iter().filter_map(cut).collect()
    }
}
