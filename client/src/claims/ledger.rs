//! What a store holds, and what that means for a view of the cluster.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollcall_schemas::model::{Claimed, Cluster, Node, NodeState};
use rollcall_support::text::excerpt;

use super::records::{Claim, ClaimedNode, Drain, usage};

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
    /// Marks the nodes that are drained, and says on each what is claimed. Inside a batch job only
    /// its own claims count, since the batch system has kept others off its cores.
    pub(crate) fn apply(&self, cluster: &mut Cluster, allocation: Option<&str>) {
        if self.claims.is_empty() && self.drains.is_empty() {
            return;
        }
        let index = Index::of(&cluster.nodes);
        let mut held = HashMap::<usize, Vec<(&Claim, &ClaimedNode)>>::new();
        for claim in self
            .claims
            .iter()
            .filter(|claim| allocation.is_none() || claim.allocation.as_deref() == allocation)
        {
            for part in &claim.nodes {
                index
                    .find(&part.name, &part.hostname)
                    .into_iter()
                    .for_each(|place| held.entry(place).or_default().push((claim, part)));
            }
        }
        let of_drain = |drain: &'_ Drain| {
            drain
                .nodes
                .iter()
                .flat_map(|node| index.find(&node.name, &node.hostname))
                .collect::<Vec<_>>()
        };
        let drained: Vec<_> = self
            .drains
            .iter()
            .map(|drain| (excerpt(&drain.reason, 300), of_drain(drain)))
            .collect();
        for (place, claims) in held {
            cluster.nodes[place].claimed = Some(Arc::new(claimed(
                &cluster.nodes[place],
                &claims,
                self.now_s,
            )));
        }
        for (reason, places) in drained {
            for place in places {
                (cluster.nodes[place].state, cluster.nodes[place].reason) =
                    (NodeState::Drained, Some(reason.clone()));
            }
        }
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

/// A job must count once, whether or not its load shows yet:
/// `max(usage now, all claims, usage before the oldest young claim + the young claims)`.
fn claimed(node: &Node, claims: &[(&Claim, &ClaimedNode)], now_s: f64) -> Claimed {
    let parts = || claims.iter().map(|(_, part)| *part);
    let young = || {
        claims
            .iter()
            .filter(|(claim, _)| claim.is_young(now_s))
            .map(|(_, part)| *part)
    };
    let taken = |now: f64, amount: fn(&ClaimedNode) -> f64, before: fn(&ClaimedNode) -> f64| {
        now.max(parts().map(amount).sum())
            .max(young().next().map_or(0.0, before) + young().map(amount).sum::<f64>())
    };
    let ((cores_now, bytes_now), all) = (usage(node), node.capability.as_deref());
    Claimed::with(|claimed| {
        claimed.cores = Some(parts().map(|part| part.cores).fold(0, u32::saturating_add));
        claimed.bytes = Some(parts().map(|part| part.bytes).fold(0, u64::saturating_add));
        claimed.core_ids = Some(
            parts()
                .flat_map(|part| part.core_ids.iter().copied())
                .filter(|id| *id <= rollcall_schemas::IdSet::MAX_ID)
                .collect(),
        );
        claimed.gpus = parts()
            .any(|part| !part.gpus.is_empty())
            .then(|| parts().flat_map(|part| &part.gpus).collect());
        claimed.free_cores =
            all.and_then(|all| all.usable_cores())
                .zip(cores_now)
                .map(|(usable, now)| {
                    ((f64::from(usable)
                        - taken(now, |part| part.cores.into(), |part| part.used_cores))
                    .max(0.0)
                        * 100.0)
                        .round()
                        / 100.0
                });
        claimed.free_bytes =
            all.and_then(|all| all.usable_bytes())
                .zip(bytes_now)
                .map(|(usable, now)| {
                    usable.saturating_sub(taken(
                        now as f64,
                        |part| part.bytes as f64,
                        |part| part.used_bytes as f64,
                    ) as u64)
                });
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must read this.
    fn claim(cores: u32, used_cores: f64, age_s: f64) -> Claim {
        let version_1 = format!(
            r#"{{"version":1,"note":null,"granted_unix_s":{},"lasts_s":60.0,"job_has_started":true,"allocation":null,"nodes":[
                {{"name":"192.0.2.1","hostname":"N1","cores":{cores},"bytes":0,"gpus":[],"core_ids":[],"used_cores":{used_cores},"used_bytes":0}}]}}"#,
            1000.0 - age_s
        );
        serde_json::from_str(&version_1).unwrap()
    }

    fn node(used_cores: f64, ledger: Ledger) -> Node {
        let xml = format!(
            "<cluster><node name='n1.lab' hostname='n1' state='up'><capability><cpu cores='16'/></capability>
             <availability><cpu free_cores='{}'/></availability></node></cluster>",
            16.0 - used_cores
        );
        let mut cluster = Cluster::from_xml(xml.as_bytes()).unwrap();
        ledger.apply(&mut cluster, None);
        cluster.nodes.remove(0)
    }

    #[test]
    fn a_job_counts_once_whether_or_not_its_load_shows() {
        let free = |used, claims: &[Claim]| {
            node(
                used,
                Ledger {
                    claims: claims.into(),
                    now_s: 1000.0,
                    ..Ledger::default()
                },
            )
            .claimed
            .unwrap()
            .free_cores
            .unwrap()
        };
        let young = [claim(4, 2.0, 5.0)];
        assert_eq!(
            [free(2.0, &young), free(6.0, &young), free(9.0, &young)],
            [10.0, 10.0, 7.0]
        );
        assert_eq!(
            free(1.0, &[claim(4, 9.0, 100.0)]),
            12.0,
            "an old claim whose job rests still holds its cores"
        );
        assert_eq!(
            free(
                6.0,
                &[claim(4, 0.0, 100.0), claim(2, 6.0, 9.0), claim(3, 7.0, 1.0)]
            ),
            5.0
        );
    }

    #[test]
    fn a_drain_matches_the_reported_host_name() {
        let version_1 = r#"{"version":1,"reason":"fan","nodes":[{"name":"n1","hostname":null}]}"#;
        let drained = node(
            0.0,
            Ledger {
                drains: vec![serde_json::from_str(version_1).unwrap()],
                ..Ledger::default()
            },
        );
        assert_eq!(
            (drained.state, drained.reason.unwrap()),
            (NodeState::Drained, "fan".into())
        );
    }
}
