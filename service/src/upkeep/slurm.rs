//! Asks Slurm at the service's own pace, so that no request does.

use std::convert::Infallible;
use std::sync::Arc;

use rollcall_client::Slurm;

use crate::state::State;

pub(crate) async fn poll_slurm(state: Arc<State>, slurm: Slurm) -> Infallible {
    // Slurm has been asked already, if its nodes are the service's.
    if !slurm.is_answering() && slurm.ask().await {
        state.slurms_nodes_changed.notify_one();
    }
    loop {
        tokio::time::sleep(state.settings.slurm_interval).await;
        if slurm.ask().await {
            state.slurms_nodes_changed.notify_one();
        }
    }
}
