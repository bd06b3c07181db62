//! Publishes the service's nodes to NATS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rollcall_client::engine::Publisher;
use rollcall_support::lock;
use tokio::time::MissedTickBehavior;

use crate::state::State;

/// How long the nodes have for their first answers. Published sooner, they would replace the good
/// states that an earlier run has left in NATS.
const START_DELAY: Duration = Duration::from_millis(500);

/// Publishes once in each `interval`, and logs when that starts or stops working.
pub(crate) async fn publish(
    state: Arc<State>,
    mut publisher: Publisher,
    interval: Duration,
) -> Infallible {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    tokio::time::sleep(START_DELAY).await;
    loop {
        ticks.tick().await;
        let outcome = publisher.publish(&state.engine).await;
        let was_publishing = lock(&state.is_publishing).replace(outcome.is_ok());
        if was_publishing == Some(outcome.is_ok()) {
            continue;
        }
        match outcome {
            Ok(()) => tracing::info!("publishing"),
            Err(cause) => tracing::warn!("cannot publish: {cause}"),
        }
    }
}
