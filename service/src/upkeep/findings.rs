//! Examines the nodes again and again, so that each finding has a time and no map has to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rollcall_client::engine::{Caller, run_blocking};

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
        pause = MIN_PAUSE;
        let Ok(cluster) = engine.survey(&Caller::ThisProcess).await else {
            continue;
        };
        pause = (PAUSE_PER_NODE * cluster.nodes.len() as u32).clamp(MIN_PAUSE, MAX_PAUSE);
        let findings = engine.inventory.findings.clone();
        // If no thread can be had, the last findings serve until the next turn.
        let _ = run_blocking(move || findings.examine(&cluster)).await;
    }
}
