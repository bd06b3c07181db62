//! What a supervisor asks of the processes that it looks after, whoever has started them.

use crate::signals::Signal;
use crate::wire::Order;

/// The processes that a supervisor answers for.
pub(super) trait Charge {
    /// Takes the orders that are not the supervisor's own.
    fn on_order(&mut self, _order: Order) {}
    /// Starts one rank, if one is due. Says whether it did.
    fn start_next(&mut self) -> bool {
        false
    }
    /// Reports the ranks that have ended. Says whether all have.
    fn reap(&mut self, _is_stopping: bool) -> bool {
        false
    }
    fn on_beat(&mut self) {}
    /// Nobody will hear of them again.
    fn orphan(&mut self);
    fn signal_ranks(&mut self, signal: Signal);
    /// Also those that have left their rank's group.
    fn signal_all(&mut self, signal: Signal);
    /// Once no process is left, it sends `Notice::Gone`, and `Notice::Done` after the last output.
    fn finish_if_gone(&mut self) -> bool;
}
