//! Hands the choice among the nodes that fit to the caller, and checks the caller's answer.

use rollcall_schemas::model::Node;
use rollcall_support::text::{counted, excerpt};
use serde::Serialize;

use crate::nodes::Nodes;
use crate::policy::Candidate;

/// A node that has room.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Offer<'a> {
    /// All that is known of the node.
    #[serde(flatten)]
    pub node: &'a Node,
    /// The most ranks that the node can take.
    pub room: u32,
    /// The measured speed of a rank that has the node to itself.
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
///         let mut answer = Vec::new();
///         for offer in offers {
///             let taken = offer.room.min(ranks);
///             answer.push(taken);
///             ranks -= taken;
///         }
///         Ok(answer)
///     }
/// }
/// # assert_eq!(InOrder.choose(&[], 0), Ok(vec![]));
/// ```
pub trait Scheduler: Send + Sync {
    /// Returns how many ranks each of `offers` gets, or a message that says why it cannot.
    ///
    /// The offers are in the cluster's order, and together have room for all `ranks`.
    fn choose(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, String>;
}

/// Why a scheduler's choice cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SchedulerError {
    /// The scheduler's own message.
    #[error("{0}")]
    Failed(String),
    #[error("it answered for {answered} of {offered} nodes")]
    WrongLength { answered: usize, offered: usize },
    #[error("it gave {node} {}, where there is room for {room}", counted(*given, "rank"))]
    NoRoom { node: String, given: u64, room: u32 },
    #[error("it placed {} of {asked}", counted(*placed, "rank"))]
    WrongSum { placed: u64, asked: u32 },
}

/// Shares `ranks` among the candidates as `scheduler` says.
pub(crate) fn place(
    scheduler: &dyn Scheduler,
    candidates: &mut [Candidate],
    ranks: u32,
    nodes: Nodes<'_>,
) -> Result<(), SchedulerError> {
    candidates.sort_unstable_by_key(|candidate| candidate.node_index);
    let offers: Vec<Offer<'_>> = candidates
        .iter()
        .map(|candidate| Offer {
            node: nodes.get(candidate.node_index),
            room: candidate.room,
            speed: candidate.speed.map(|speed| speed.alone),
        })
        .collect();
    let answer = scheduler
        .choose(&offers, ranks)
        .map_err(SchedulerError::Failed)?;
    check_answer(&answer, &offers, ranks)?;
    for (candidate, given) in candidates.iter_mut().zip(answer) {
        candidate.ranks = given;
        // Whatever the policy thought of the node, the scheduler gives no reasons.
        candidate.is_too_slow = false;
    }
    Ok(())
}

fn check_answer(answer: &[u32], offers: &[Offer<'_>], asked: u32) -> Result<(), SchedulerError> {
    if answer.len() != offers.len() {
        return Err(SchedulerError::WrongLength {
            answered: answer.len(),
            offered: offers.len(),
        });
    }
    let mut placed = 0;
    for (offer, &given) in offers.iter().zip(answer) {
        if given > offer.room {
            return Err(SchedulerError::NoRoom {
                node: excerpt(&offer.node.name, 100),
                given: given.into(),
                room: offer.room,
            });
        }
        placed += u64::from(given);
    }
    if placed != u64::from(asked) {
        return Err(SchedulerError::WrongSum { placed, asked });
    }
    Ok(())
}
