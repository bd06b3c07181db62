//! Examines the nodes again and again, so that each finding has a time and no map has to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_client::engine::Caller;

use crate::state::State;

/// The pause between two examinations grows with the cluster, within these bounds. So examining
/// takes the same small share of a core at most sizes.
const PAUSE_PER_NODE: Duration = Duration::from_micros(500);
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn keep_examining(state: Arc<State>) -> Infallible {
    let mut engine = state.engine.clone();
    engine.options = engine.options.clocks(true);
    let mut pause = MIN_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let viewed_at = Instant::now();
        let findings = engine.inventory.findings.clone();
        let examining = engine.survey_on_thread(Caller::ThisProcess, move |cluster| {
            findings.examine(&cluster, viewed_at);
            cluster.nodes.len() as u32
        });
        // After a failure, the last findings serve until the next turn.
        let node_count = examining.await.unwrap_or(0);
        pause = (PAUSE_PER_NODE * node_count).clamp(MIN_PAUSE, MAX_PAUSE);
    }
}
