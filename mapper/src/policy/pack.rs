//! Uses the fewest nodes, and ends on the one that has the least room to spare.

use super::{Candidate, fewest};

pub(super) fn place(candidates: &mut [Candidate], ranks: u32, _: &mut fastrand::Rng) {
    fewest(
        candidates,
        |candidate| candidate.room,
        ranks,
        |enough| enough - 1,
    );
}
