//! Uses the fewest nodes, and ends on the one that has the least room to spare.

use super::candidate::{Candidate, fill_fewest_nodes};

pub(super) fn place(candidates: &mut [Candidate], ranks: u32, _: &mut fastrand::Rng) {
    fill_fewest_nodes(
        candidates,
        ranks,
        |candidate| candidate.room,
        |large_enough| large_enough - 1,
    );
}
