//! What a job needs.

use std::ops::RangeInclusive;

use rollcall_schemas::text::Bytes;

/// What a job needs. Counts of 0 are taken as 1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub(crate) min_ranks: u32,
    pub(crate) max_ranks: u32,
    pub(crate) cores: u32,
    pub(crate) memory: Option<Bytes>,
    pub(crate) per_node: Option<u32>,
    pub(crate) seed: u64,
    /// The name and the groups.
    pub(crate) user: Option<(String, Vec<String>)>,
}

impl Request {
    /// The most ranks that a range is filled to.
    pub const MAX_RANKS: u32 = 10_000_000;

    /// Exactly this many ranks, of one core each. Ties are broken by a seed that is drawn here.
    pub fn new(ranks: u32) -> Self {
        Self::range(ranks..=ranks)
    }

    /// As many ranks as fit, within `ranks`.
    pub fn range(ranks: RangeInclusive<u32>) -> Self {
        let min_ranks = (*ranks.start()).max(1);
        let max_ranks = (*ranks.end()).min(Self::MAX_RANKS).max(min_ranks);
        Self {
            min_ranks,
            max_ranks,
            cores: 1,
            memory: None,
            per_node: None,
            seed: fastrand::u64(..),
            user: None,
        }
    }

    /// Physical cores for each rank.
    pub fn cores(self, cores: u32) -> Self {
        Self { cores: cores.max(1), ..self }
    }

    /// Memory for each rank.
    pub fn memory(self, memory: Bytes) -> Self {
        Self { memory: Some(memory).filter(|memory| memory.0 > 0), ..self }
    }

    /// At most this many ranks on a node.
    pub fn per_node(self, ranks: u32) -> Self {
        Self { per_node: Some(ranks.max(1)), ..self }
    }

    /// Whose job it is. Without a user, a node that admits only some is not chosen.
    pub fn user(self, name: &str, groups: &[String]) -> Self {
        Self { user: Some((name.into(), groups.into())), ..self }
    }

    /// Whether [`Request::user`] has been called.
    pub fn has_user(&self) -> bool {
        self.user.is_some()
    }

    /// Breaks ties the same way each time.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}
