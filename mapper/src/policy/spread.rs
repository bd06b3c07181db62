//! Gives every node as many ranks as the others, as far as its room goes. What is left over goes
//! to the roomiest nodes.

use super::candidate::Candidate;

pub(super) fn place(candidates: &mut [Candidate], ranks: u32, _: &mut fastrand::Rng) {
    candidates.sort_by_key(|candidate| candidate.room);
    let mut ranks_left = ranks;
    let mut nodes_left = candidates.len() as u32;
    for candidate in candidates {
        candidate.ranks = candidate.room.min(ranks_left / nodes_left);
        ranks_left -= candidate.ranks;
        nodes_left -= 1;
    }
}
