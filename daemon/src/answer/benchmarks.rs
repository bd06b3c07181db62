//! What benchmarks add to the capability.

use rollcall_schemas::model::{Capability, Unavailable, UnavailableCode};
use rollcall_support::lock;

use crate::plugin_host::history::{Hardware, results, unix_s};
use crate::sample::NodeState;

/// Adds the results of the benchmarks, and the reasons why any are missing.
pub(super) fn add_benchmarks(capability: &mut Capability, node: &NodeState) {
    let stored = node.readings.stored.required(&mut capability.unavailable);
    let stored_histories = stored.map_or(&[][..], |stored| &stored.histories);
    let activity = lock(&node.plugins.benchmarks.state);
    let hardware = Hardware::of(capability);

    let histories = stored_histories.iter().chain([&activity.unsaved]);
    capability.benchmarks = results(histories, &hardware, unix_s());

    let gaps = &mut capability.unavailable;
    for history in stored_histories {
        for (name, fault) in history.faults(&hardware) {
            // A failure that this daemon has seen itself is newer, and is added below.
            if !activity.troubles.contains_key(name) {
                gaps.push(Unavailable::new(name, UnavailableCode::Failed, fault));
            }
        }
    }
    if let Some(reason) = stored.and_then(|stored| stored.trouble.as_ref()) {
        gaps.push(Unavailable::new(
            "benchmarks",
            UnavailableCode::Failed,
            reason,
        ));
    }
    for (name, failure) in &activity.troubles {
        gaps.push(failure.gap(name));
    }
}
