//! A part of a GPU, which several jobs may hold side by side.
//!
//! A claim lists each card that it has a share of among its GPUs too. So a reader that knows no
//! shares, or has yet to see one, takes the card for claimed as a whole.

use rollcall_schemas::model::GpuShare;
use serde::{Deserialize, Serialize};

/// What one claim holds of one GPU, or what several hold together. Stores keep this, so the names
/// stay.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub uuid: String,
    pub ranks: u32,
    pub bytes: u64,
    /// The most ranks that the job lets run on the card, those of other jobs included.
    pub max_ranks: u32,
    /// The card's memory that was there for all shares when the job was placed.
    pub max_bytes: u64,
}

impl Share {
    /// Adds another share of the same card. The stricter limits hold.
    pub(crate) fn add(&mut self, other: &Self) {
        self.ranks = self.ranks.saturating_add(other.ranks);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.max_ranks = self.max_ranks.min(other.max_ranks);
        self.max_bytes = self.max_bytes.min(other.max_bytes);
    }
}

/// The one of `shares` that is of the card with this UUID.
pub(crate) fn of_card<'a>(shares: &'a [Share], uuid: &str) -> Option<&'a Share> {
    shares.iter().find(|share| share.uuid == uuid)
}

impl From<&GpuShare> for Share {
    /// A limit that is not told leaves no room for others.
    fn from(share: &GpuShare) -> Self {
        Self {
            uuid: share.uuid.clone(),
            ranks: share.ranks.unwrap_or(1),
            bytes: share.memory_bytes.unwrap_or(0),
            max_ranks: share.max_ranks.unwrap_or(0),
            max_bytes: share.max_bytes.unwrap_or(0),
        }
    }
}

impl From<&Share> for GpuShare {
    fn from(share: &Share) -> Self {
        Self::with(|element| {
            element.uuid.clone_from(&share.uuid);
            element.ranks = Some(share.ranks);
            element.memory_bytes = Some(share.bytes);
            element.max_ranks = Some(share.max_ranks);
            element.max_bytes = Some(share.max_bytes);
        })
    }
}
