//! Examines the nodes again and again, so that each finding has a time and no map has to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rollcall_client::engine::{Caller, run_blocking};
use tokio::time::Instant;

use crate::state::State;

/// The pause between two examinations is this many times as long as one took, within these bounds.
const PAUSE_FACTOR: u32 = 100;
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
        let start = Instant::now();
        let findings = engine.inventory.findings.clone();
        let examine = move || findings.examine(&cluster);
        if run_blocking(examine).await.is_ok() {
            pause = (start.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
        }
    }
}
