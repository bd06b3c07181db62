//! Fills the nodes in the order of the request's own score.

use super::Candidate;

pub(crate) fn place(candidates: &mut [Candidate], ranks: u32) {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut left = ranks;
    for candidate in candidates {
        candidate.ranks = candidate.room.min(left);
        left -= candidate.ranks;
    }
}
