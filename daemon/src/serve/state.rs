//! What all of a server's connections share.

use std::sync::atomic::AtomicUsize;

use rollcall_support::server::{ComplaintLog, UnadmittedConnections};

use super::outbox::Outbox;
use crate::answer::Sampler;
use crate::config::Settings;

pub(super) struct ServerState {
    pub(super) sampler: Sampler,
    pub(super) outbox: Outbox,
    /// How many clients are being served, which `max_connections` limits.
    pub(super) admitted: AtomicUsize,
    pub(super) unadmitted: UnadmittedConnections,
    pub(super) complaints: ComplaintLog,
}

impl ServerState {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            sampler: Sampler::new(settings),
            outbox: Outbox::default(),
            admitted: AtomicUsize::new(0),
            unadmitted: UnadmittedConnections::default(),
            complaints: ComplaintLog::default(),
        }
    }
}
