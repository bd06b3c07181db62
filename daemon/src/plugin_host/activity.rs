//! What the daemon's benchmarks are doing, which its replies must allow for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rollcall_schemas::model::Unavailable;
use rollcall_support::lock;
use tokio::sync::Notify;

use super::child::Canceller;
use super::history::History;

/// The benchmarks write this, and the answers read it.
#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) state: Mutex<State>,
    /// Is notified when the settings or the hardware have changed, so that the schedule of the
    /// benchmarks is worked out anew.
    pub(crate) replan: Notify,
    /// Is notified when the capability has a new revision, so that new hardware is noted.
    pub(crate) capability_changed: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) running: Option<Running>,
    /// Grows when a benchmark starts or ends, and when `troubles` or `unsaved` change.
    pub(crate) changes: u64,
    /// What went wrong in the last run of a benchmark, by the benchmark's name.
    pub(crate) troubles: BTreeMap<String, Unavailable>,
    /// Results that could not be stored. They are served until the daemon ends.
    pub(crate) unsaved: History,
    canceller: Arc<Canceller>,
}

/// What the answers need to leave a running benchmark out of the node's load.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Running {
    /// The CPUs' worth of work that is not the benchmark's.
    pub(crate) others_cpus: f64,
    /// The memory that the benchmark holds.
    pub(crate) own_bytes: u64,
}

impl Activity {
    /// Stops the benchmark that is running, and has the schedule worked out anew.
    pub(crate) fn restart(&self) {
        // A canceller stays cancelled, so later runs get a new one.
        let canceller = std::mem::take(&mut lock(&self.state).canceller);
        canceller.cancel();
        self.replan.notify_one();
    }

    /// The canceller that the next [`Activity::restart`] uses.
    pub(crate) fn canceller(&self) -> Arc<Canceller> {
        Arc::clone(&lock(&self.state).canceller)
    }

    pub(crate) fn set_running(&self, running: Option<Running>) {
        let mut state = lock(&self.state);
        if state.running.is_some() != running.is_some() {
            state.changes += 1;
        }
        state.running = running;
    }
}
