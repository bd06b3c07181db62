//! Whether other jobs wait for room on this node.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use rollcall_claims::on_node::Waiter;

use crate::base::clock::uptime;

/// To read the table of sockets costs as much as a short task, so an answer is kept for this long.
const ANSWER_LASTS: Duration = Duration::from_millis(100);

/// The last answer. Clones share it, since all of an agent's tasks are in one batch job or in none.
#[derive(Clone, Default)]
pub(super) struct Waiters(Rc<Cell<Answer>>);

#[derive(Clone, Copy, Default)]
struct Answer {
    oldest_ticket: Option<u64>,
    lasts_until: Duration,
}

impl Waiters {
    /// The ticket of the job that has waited longest.
    pub(super) fn oldest_ticket(&self, allocation: Option<&str>) -> Option<u64> {
        let now = uptime();
        if now >= self.0.get().lasts_until {
            self.0.set(Answer {
                oldest_ticket: Waiter::oldest_ticket(allocation),
                lasts_until: now + ANSWER_LASTS,
            });
        }
        self.0.get().oldest_ticket
    }
}
