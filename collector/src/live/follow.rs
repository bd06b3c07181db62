//! The task that follows one node: it connects, takes in reports, and connects again after a fault.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::Document;
use rollcall_schemas::{Section, Sections};
use rollcall_support::{Backoff, lock};
use tokio::time::{Instant, sleep, timeout};

use super::extras::{EXTRAS, Extras};
use crate::hosts::Host;
use crate::link::{Connection, LinkFault, resolve};
use crate::options::{Options, max_reply_bytes};
use crate::tracker::Tracker;

/// These sections come with a node's first answer, and not in its routine reports.
const ASKED_ONCE: Sections = Sections::of(&[Section::Identity, Section::Capability]);

/// The limit is short, so that a cluster which restarts is whole again within seconds.
const RETRY_DELAYS: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
/// A connection that has lasted this long since its first answer ends a series of failures. A node
/// that answers once and hangs up is still failing.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// The delay after a fault that only a person can mend, such as a refused login.
const SLOW_RETRY_DELAY: Duration = Duration::from_secs(300);

/// What a live view asks of every node.
#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) options: Options,
    pub(super) extras: Extras,
}

/// Keeps `tracker` current, until the task is aborted.
pub(super) async fn follow(
    host: Host,
    subscription: Arc<Subscription>,
    tracker: Arc<Mutex<Tracker>>,
) {
    let mut failures = 0_u32;
    loop {
        let mut first_answer = None;
        let Err(fault) = watch(&host, &subscription, &tracker, &mut first_answer).await;

        if first_answer.is_some_and(|at| at.elapsed() > STEADY_AFTER) {
            failures = 0;
        } else {
            failures = failures.saturating_add(1);
        }
        let delay = if fault.needs_a_person() {
            SLOW_RETRY_DELAY
        } else {
            RETRY_DELAYS.delay(failures)
        };
        lock(&tracker).on_fault(fault);
        sleep(delay).await;
    }
}

/// Takes in the reports of one connection until it fails. It notes the time of the first in
/// `first_answer`.
async fn watch(
    host: &Host,
    Subscription { options, extras }: &Subscription,
    tracker: &Mutex<Tracker>,
    first_answer: &mut Option<Instant>,
) -> Result<Infallible, LinkFault> {
    // Unboxed, each node's task would keep room for a state that it is in only briefly.
    let mut reports = Box::pin(Reports::start(host, options)).await?;
    let routine = options.sections();
    let down_after = options.down_after();
    let mut allowed_silence = options.answer_time(host);
    let mut needs_capability = false;
    loop {
        let wanted = routine.with(extras.wanted());
        match timeout(allowed_silence, reports.next(wanted, needs_capability)).await {
            Ok(document) => {
                let document = document?;
                let now = Instant::now();
                let mut tracker = lock(tracker);
                // The answer to `send capability` has no time, and must not erase the last one.
                if document.status.is_some() {
                    tracker.on_clock(&document, SystemTime::now);
                }
                needs_capability = tracker.on_document(document, now.into_std());
                first_answer.get_or_insert(now);
            }
            // An overdue first answer makes the node down for now, but is still welcome.
            Err(_) if allowed_silence < down_after => {
                lock(tracker).on_fault(reports.connection.silence(allowed_silence));
            }
            Err(_) => return Err(reports.connection.silence(allowed_silence)),
        }
        allowed_silence = down_after;
    }
}

/// A connection over which a daemon reports by itself.
struct Reports {
    connection: Connection,
    /// The sections that the daemon was last told to report.
    switched_on: Sections,
    /// The sections that it was ever told to report. They decide the size limit, since a reply with
    /// a section that has just been switched off may still be on its way.
    ever_switched_on: Sections,
}

impl Reports {
    async fn start(host: &Host, options: &Options) -> Result<Self, LinkFault> {
        let mut connection = if host.has_agent() {
            Box::pin(Connection::log_in(host, options)).await?
        } else {
            let addresses = resolve(host, Instant::now() + options.down_after()).await?;
            let deadline = Instant::now() + options.timeout;
            Connection::open(host, &addresses, options, deadline).await?
        };

        let first = options.sections();
        let routine = first.without(ASKED_ONCE);
        let seconds = options.interval.as_secs_f64();
        let commands =
            format!("off all\noff whitespace\non {routine}\nsend {first}\nwatch {seconds}\n");
        connection.send(&commands).await;
        Ok(Self {
            connection,
            switched_on: first,
            ever_switched_on: first,
        })
    }

    /// Tells the daemon of any change in what is wanted, and waits for its next document.
    async fn next(
        &mut self,
        wanted: Sections,
        needs_capability: bool,
    ) -> Result<Document, LinkFault> {
        if needs_capability {
            self.connection.send("send capability\n").await;
        }
        if wanted != self.switched_on {
            Box::pin(self.switch_to(wanted)).await;
        }
        let max_bytes = max_reply_bytes(self.ever_switched_on);
        self.connection.receive(max_bytes).await
    }

    async fn switch_to(&mut self, wanted: Sections) {
        self.ever_switched_on = self.ever_switched_on.with(wanted);
        let routine = wanted.without(ASKED_ONCE);
        let commands = format!("off {EXTRAS}\non {routine}\nsend\n");
        self.connection.send(&commands).await;
        self.switched_on = wanted;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_to_a_limit_and_are_spread() {
        for (failures, longest_ms) in [(0, 200), (1, 400), (2, 800), (5, 5000), (1000, 5000)] {
            let mut delays_ms = [(); 1000].map(|()| RETRY_DELAYS.delay(failures).as_millis());
            delays_ms.sort_unstable();
            let [shortest, .., longest] = delays_ms;
            assert!((longest_ms / 2..longest_ms * 11 / 20).contains(&shortest));
            assert!((longest_ms * 19 / 20..=longest_ms).contains(&longest));
        }
    }
}
