//! Fills the nodes in the order of the request's `rank` expression, from the highest value.

use super::candidate::Candidate;

pub(crate) fn place(candidates: &mut [Candidate], ranks: u32) {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut ranks_left = ranks;
    for candidate in candidates {
        candidate.ranks = candidate.room.min(ranks_left);
        ranks_left -= candidate.ranks;
    }
}
