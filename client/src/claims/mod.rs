//! What claims and drains are, and the rules by which they count. Nothing here reads a store.

mod actor;
mod error;
mod holders;
mod lease;
mod ledger;
pub(crate) mod listing;
mod matching;
mod merging;
pub(crate) mod owners;
pub(crate) mod records;

pub use self::actor::Actor;
pub use self::error::StoreError;
pub use self::holders::{HeldClaim, HeldDrain, HolderSurvey, Holders};
pub use self::lease::Lease;
pub(crate) use self::lease::{Change, Renewal};
pub(crate) use self::ledger::Ledger;
