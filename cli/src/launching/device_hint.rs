//! Points to `--node-gpus` when ranks fail as a script does that takes device `LOCAL_RANK`.

use std::collections::BTreeSet;
use std::sync::Mutex;

use rollcall_client::run::{Attempt, Outcome};
use rollcall_client::{Event, Placement};
use rollcall_support::lock;

const HINT: &str = "each rank sees only its own GPUs, from device 0; \
                    if the program takes device LOCAL_RANK, give --node-gpus";

/// Follows a job whose ranks see only their own GPUs.
#[derive(Default)]
pub(super) struct DeviceHint(Mutex<State>);

#[derive(Default)]
struct State {
    /// The ranks of the current attempt for which there is no device `LOCAL_RANK`.
    ranks_without_device: BTreeSet<u32>,
    is_given: bool,
}

impl DeviceHint {
    /// The hint, if `event` calls for it and it has not been given.
    pub(super) fn for_event(&self, event: &Event<'_>) -> Option<&'static str> {
        let mut state = lock(&self.0);
        match event {
            Event::Placed(_, placement) => {
                state.ranks_without_device = ranks_without_device(placement);
                None
            }
            Event::Ended(attempt) if !state.is_given && state.explains(attempt) => {
                state.is_given = true;
                Some(HINT)
            }
            _ => None,
        }
    }
}

impl State {
    /// Whether some of those ranks have failed by themselves, and no other rank has.
    fn explains(&self, attempt: &Attempt) -> bool {
        let mut failed = attempt
            .ranks
            .iter()
            .filter(|rank| rank.outcome == Outcome::Exited || rank.outcome == Outcome::Signalled)
            .filter(|rank| rank.code != Some(0))
            .peekable();
        failed.peek().is_some() && failed.all(|rank| self.ranks_without_device.contains(&rank.rank))
    }
}

fn ranks_without_device(placement: &Placement) -> BTreeSet<u32> {
    let mut ranks = BTreeSet::new();
    let mut first_rank = 0;
    for node in &placement.nodes {
        // With shares there are fewer cards than ranks, so `--node-gpus` would not help.
        if let Some(own_gpus) = node.gpus_by_rank().next()
            && placement.ranks_per_gpu.is_none()
        {
            ranks.extend(first_rank + own_gpus.len() as u32..first_rank + node.slots);
        }
        first_rank += node.slots;
    }
    ranks
}
