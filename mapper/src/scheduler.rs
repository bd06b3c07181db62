//! Hands the choice among the nodes that fit to the caller, and checks it.

use rollcall_schemas::model::{Cluster, Node};
use rollcall_support::text::{counted, excerpt};
use serde::Serialize;

use crate::policy::Candidate;

/// A node that has room.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Offer<'a> {
    /// All that is known of it.
    #[serde(flatten)]
    pub node: &'a Node,
    /// The most ranks that it can take.
    pub room: u32,
    /// The measured speed of one rank that is alone on it.
    pub speed: Option<f64>,
}

/// A way of your own to choose among the nodes that fit.
///
/// ```
/// use rollcall_mapper::{Offer, Scheduler};
///
/// struct InOrder;
///
/// impl Scheduler for InOrder {
///     fn choose(&self, offers: &[Offer<'_>], mut ranks: u32) -> Result<Vec<u32>, String> {
///         let take = |offer: &Offer<'_>| {
///             let taken = offer.room.min(ranks);
///             ranks -= taken;
///             taken
///         };
///         Ok(offers.iter().map(take).collect())
///     }
/// }
/// # assert_eq!(InOrder.choose(&[], 0), Ok(vec![]));
/// ```
pub trait Scheduler: Send + Sync {
    /// The ranks for each of `offers`, which are in the cluster's order and have room for all `ranks`.
    fn choose(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, String>;
}

pub(crate) fn place(
    scheduler: &dyn Scheduler,
    candidates: &mut [Candidate],
    ranks: u32,
    cluster: &Cluster,
) -> Result<(), String> {
    candidates.sort_unstable_by_key(|candidate| candidate.node);
    let offer = |one: &Candidate| Offer {
        node: &cluster.nodes[one.node],
        room: one.room,
        speed: one.speed.map(|speed| speed.alone),
    };
    let answer = scheduler.choose(&candidates.iter().map(offer).collect::<Vec<_>>(), ranks)?;
    if answer.len() != candidates.len() {
        return Err(format!(
            "it answered for {} of {} nodes",
            answer.len(),
            candidates.len()
        ));
    }
    for (candidate, given) in candidates.iter_mut().zip(&answer) {
        if *given > candidate.room {
            let name = excerpt(&cluster.nodes[candidate.node].name, 100);
            return Err(format!(
                "it gave {name} {}, where there is room for {}",
                counted((*given).into(), "rank"),
                candidate.room
            ));
        }
        candidate.ranks = *given;
    }
    let given: u64 = answer.into_iter().map(u64::from).sum();
    if given == u64::from(ranks) {
        Ok(())
    } else {
        Err(format!("it placed {} of {ranks}", counted(given, "rank")))
    }
}
