//! Starts the reads that a request needs, and waits for them until its deadline.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rollcall_schemas::{Section, Sections};
use rollcall_support::lock;
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout_at};

use super::node_state::NodeState;
use super::read_batch::ReadBatch;
use super::readings::Scope;
use super::window::LONGEST_WINDOW;
use crate::config::Settings;
use crate::read::recorder::Recorder;
use crate::read::source::ReadRequest;

/// How long a refresh may take, so that the reply leaves within a second.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(950);
/// A client that asks once wants to know about now. A longer window would still show a job that
/// has just ended, and hide one that has just begun.
const LONGEST_ONE_OFF_WINDOW: Duration = Duration::from_millis(1500);

/// What a refresh must bring up to date.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub(crate) sections: Sections,
    /// Whether the client asks at a pace of its own, and so accepts a longer window.
    pub(crate) is_periodic: bool,
    /// Whether to start the plug-ins that are due.
    pub(crate) starts_plugins: bool,
}

/// Keeps a [`NodeState`] as fresh as requests need. While none comes, it does nothing.
pub(crate) struct Refresher {
    /// The lock is never held across a wait, so requests share their reads.
    state: Mutex<NodeState>,
    read_finished: Arc<Notify>,
    recorder: Option<Arc<Recorder>>,
}

impl Refresher {
    pub(crate) fn new(settings: Settings, recorder: Option<Arc<Recorder>>) -> Self {
        Self {
            state: Mutex::new(NodeState::new(settings)),
            read_finished: Arc::default(),
            recorder,
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, NodeState> {
        lock(&self.state)
    }

    /// Brings all that `demand` needs up to date. A source that does not deliver in time is left
    /// behind, and its slot says so.
    pub(crate) async fn refresh(&self, demand: Demand) {
        let deadline = Instant::now() + REFRESH_TIMEOUT;
        let mut request = self.read_request(demand.sections);
        self.read_due_sources(Scope::All, &request, deadline).await;

        if demand.starts_plugins {
            self.state().start_plugins(demand.sections);
        }
        if demand.sections.intersects(Sections::ANSWERS) && self.state().expire_after_hotplug() {
            self.read_due_sources(Scope::All, &request, deadline).await;
        }

        // Rates need a second reading. The processes are left out of it: they have a window of
        // their own, and are costly to read again.
        request.sections = demand.sections.without(Section::Pids.into());
        while let Some(due) = self.window_due(demand) {
            if due >= deadline || Instant::now() >= deadline {
                break;
            }
            sleep_until(due.into()).await;
            self.read_due_sources(Scope::All, &request, deadline).await;
        }

        // A job may have ended while a slow source was waited for.
        self.read_due_sources(Scope::Claims, &request, deadline)
            .await;
    }

    /// Runs the checks and probes at their own pace, whether or not anyone asks.
    pub(crate) async fn run_plugins(&self) -> Infallible {
        let plugins_changed = Arc::clone(&self.state().plugins.changed);
        loop {
            let changed = pin!(plugins_changed.notified());
            let next_due = self.state().plugins.start_due(Instant::now());
            if let Some(due) = next_due {
                let _ = timeout_at(due.into(), changed).await;
            } else {
                changed.await;
            }
        }
    }

    fn read_request(&self, sections: Sections) -> ReadRequest {
        let state = self.state();
        ReadRequest {
            sections,
            settings: Arc::clone(&state.settings),
            recorder: self.recorder.clone(),
            may_swap: state.readings.may_swap(),
        }
    }

    async fn read_due_sources(&self, scope: Scope, request: &ReadRequest, deadline: Instant) {
        let start = Instant::now();
        let mut batch = ReadBatch::new(&self.read_finished);
        if !self.start_reads(scope, request, start, &mut batch) {
            return;
        }
        batch.start();

        let fan_out_at = start + ReadBatch::MAX_HOLD_UP;
        loop {
            // Subscribe before looking, so that a read which ends in between is not missed.
            let read_finished = pin!(self.read_finished.notified());
            let now = Instant::now();
            let Some(mut wake_at) = self.collect_reads(scope, request, now) else {
                return;
            };
            if now >= deadline {
                return;
            }

            if now < fan_out_at {
                wake_at = fan_out_at;
            } else {
                batch.fan_out();
            }
            let _ = timeout_at(wake_at.min(deadline).into(), read_finished).await;
        }
    }

    /// Returns whether any read is in flight.
    fn start_reads(
        &self,
        scope: Scope,
        request: &ReadRequest,
        now: Instant,
        batch: &mut ReadBatch,
    ) -> bool {
        let mut state = self.state();
        // This may clear the counters, which only a round for all sources reads again.
        if matches!(scope, Scope::All) {
            state.follow_benchmark();
        }

        let mut is_any_in_flight = false;
        state.readings.visit_scope(scope, &mut |slot| {
            is_any_in_flight |= slot.start_if_due(request, now, batch);
        });
        is_any_in_flight
    }

    /// Takes in the reads that have finished, and returns until when to wait for any others.
    fn collect_reads(&self, scope: Scope, request: &ReadRequest, now: Instant) -> Option<Instant> {
        let mut wait_until = None;
        self.state().readings.visit_scope(scope, &mut |slot| {
            wait_until = wait_until.max(slot.collect(request, now));
        });
        wait_until
    }

    /// When to read again so that every rate has a window, if any lacks one.
    fn window_due(&self, demand: Demand) -> Option<Instant> {
        if !demand.sections.contains(Section::Availability) {
            return None;
        }
        let longest = if demand.is_periodic {
            LONGEST_WINDOW
        } else {
            LONGEST_ONE_OFF_WINDOW
        };

        let mut due = None;
        self.state().readings.visit_slots(&mut |slot| {
            due = due.max(slot.window_due(longest));
        });
        due
    }
}
