//! What the daemon's benchmarks are doing, which its replies must allow for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rollcall_support::lock;
use tokio::sync::Notify;

use super::child::{Failure, Leash};
use super::history::History;

/// What the daemon's benchmarks are doing, for its replies.
#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) state: Mutex<State>,
    /// Told when the settings or the hardware have changed.
    pub(crate) replan: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) running: Option<Running>,
    pub(crate) leash: Arc<Leash>,
    /// Grows with each start and end, and with each change below.
    pub(crate) changes: u64,
    /// By plug-in.
    pub(crate) troubles: BTreeMap<String, Failure>,
    /// Results that could not be stored.
    pub(crate) unsaved: History,
}

/// What a running benchmark would otherwise hide, or seem to take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Running {
    pub(crate) others_cpus: f64,
    pub(crate) own_bytes: u64,
}

impl Activity {
    /// Stops a benchmark that is running.
    pub(crate) fn restart(&self) {
        std::mem::take(&mut lock(&self.state).leash).cut();
        self.replan.notify_one();
    }

    pub(crate) fn set_running(&self, running: Option<Running>) {
        let mut state = lock(&self.state);
        state.changes += u64::from(state.running.is_some() != running.is_some());
        state.running = running;
    }
}
