//! Keeps a job off the nodes that the doctor suspects, as far as the others have room for it.

use std::cmp::Reverse;

use crate::nodes::Nodes;
use crate::policy::Candidate;

/// What has become of the suspects among some candidates.
#[derive(Default)]
pub(super) struct Suspects {
    /// The ranks that must go to suspects.
    pub(super) ranks: u32,
    /// The nodes that were not needed, by their indices in the cluster.
    pub(super) passed_over: Vec<usize>,
}

/// Leaves among `candidates` only as much room on suspects as `ranks` need, on the fewest of them.
/// Any policy then fills all sound nodes first.
pub(super) fn hold_back(
    candidates: &mut Vec<Candidate>,
    ranks: u32,
    is_oversubscribed: bool,
    nodes: Nodes<'_>,
) -> Suspects {
    let room_of = |candidate: &Candidate| {
        if is_oversubscribed {
            candidate.oversubscribed_room
        } else {
            candidate.room
        }
    };
    let is_suspect = |candidate: &mut Candidate| nodes.is_suspect(candidate.node_index);
    let mut held_back: Vec<_> = candidates.extract_if(.., is_suspect).collect();
    if held_back.is_empty() {
        return Suspects::default();
    }
    let sound_room = candidates.iter().map(room_of).fold(0, u32::saturating_add);
    let mut suspects = Suspects {
        ranks: ranks.saturating_sub(sound_room),
        passed_over: Vec::new(),
    };
    // Among suspects alone, the policy chooses as it would among sound nodes.
    if sound_room == 0 {
        candidates.append(&mut held_back);
    }

    held_back.sort_by_key(|candidate| Reverse(room_of(candidate)));
    let mut ranks_left = suspects.ranks;
    for mut candidate in held_back {
        if ranks_left == 0 {
            suspects.passed_over.push(candidate.node_index);
            continue;
        }
        let share = room_of(&candidate).min(ranks_left);
        ranks_left -= share;
        candidate.room = candidate.room.min(share);
        candidate.oversubscribed_room = candidate.oversubscribed_room.min(share);
        candidates.push(candidate);
    }
    suspects
}
