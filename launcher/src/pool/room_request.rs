//! Asks the sweeps on a node to leave room for a job that waits.

use rollcall_claims::on_node::Waiter;
use tokio::task::AbortHandle;

use super::connections::Pool;
use super::link::HandleKind;
use super::route::Route;
use crate::wire::Request;

/// A request to the sweeps on one node, which stands until this is dropped.
pub struct RoomRequest(AbortHandle);

impl RoomRequest {
    /// Logs in and asks, in the background. If the login fails, it is tried again later.
    pub fn new(pool: &Pool, route: Route, waiter: Waiter) -> Self {
        let pool = pool.clone();
        let keep_marked = async move {
            let mut mark = None;
            loop {
                if let Ok(connection) = pool.connect(&route).await {
                    let request = Request::Wait(waiter.clone());
                    // The old mark is closed only once the new one is on its way.
                    mark.replace(connection.open(HandleKind::Passive, request, |_| {}));
                }
                tokio::time::sleep(Waiter::MARK_LASTS / 3).await;
            }
        };
        Self(tokio::spawn(keep_marked).abort_handle())
    }
}

impl Drop for RoomRequest {
    fn drop(&mut self) {
        self.0.abort();
    }
}
