//! What all connections share, whichever protocol they speak.

use super::outbox::Outbox;
use crate::answer::Sampler;

/// Where a connection gets its documents, and where its replies wait for the client.
pub(crate) struct Backend {
    pub(super) sampler: Sampler,
    pub(super) outbox: Outbox,
}
