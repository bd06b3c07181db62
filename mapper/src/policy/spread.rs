//! Gives every node as many ranks as the others, as far as its room goes. What is left goes to the roomiest.

use super::Candidate;

pub(super) fn place(candidates: &mut [Candidate], ranks: u32, _: &mut fastrand::Rng) {
    candidates.sort_by_key(|candidate| candidate.room);
    let mut left = ranks;
    for (nodes_left, candidate) in (1..=candidates.len() as u32).rev().zip(candidates) {
        candidate.ranks = candidate.room.min(left / nodes_left);
        left -= candidate.ranks;
    }
}
