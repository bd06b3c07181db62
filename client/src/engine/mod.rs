//! Surveys nodes, counts the claims on them, and places a request, for a named caller.
//!
//! [`Client`](crate::Client) drives an [`Engine`] for its own process, and adds waiting and the
//! way through a service. `rollcall serve` drives one for each of its callers.

mod caller;
mod hints;
mod mapping;
#[cfg(feature = "nats")]
mod publisher;
mod snapshot;
mod steps;
mod view;

pub use self::caller::Caller;
pub use self::hints::ClaimHints;
#[cfg(feature = "nats")]
pub use self::publisher::{PublishError, Publisher};
pub(crate) use self::snapshot::Snapshot;
pub use self::steps::Engine;
pub(crate) use self::steps::MAX_CHOICES;
pub use crate::claims::{Actor, HeldClaim, HeldDrain, HolderSurvey, Holders};
pub use crate::inventory::{Findings, Inventory};
pub use crate::os::clock::unix_s;
pub use crate::os::machine::Machine;
pub use crate::os::thread::{ThreadError, run_blocking};
pub use crate::os::user::{LOOKUP_TIMEOUT as USER_LOOKUP_TIMEOUT, name as user_name};
