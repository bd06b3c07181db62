//! Claims and drains: in a directory that many users and machines may share, in a service, or in
//! NATS.

mod files;
mod handle;
#[cfg(feature = "nats")]
mod nats;
mod timing;
mod via_service;

pub use self::handle::Store;
pub use crate::claims::listing::{ListedClaim, ListedDrain, ListedNode, Listing, UnaskedNode};
pub use crate::claims::records::{Claim, ClaimedNode, DrainedNode};
pub use crate::claims::{Lease, StoreError};
