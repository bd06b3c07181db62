//! What benchmarks add to the capability.

use rollcall_schemas::model::Capability;
use rollcall_support::lock;

use crate::plugin_host::history::{Hardware, current_results, unix_s};
use crate::sample::NodeState;

/// Adds the results of the benchmarks, and the reasons why any are missing.
pub(super) fn add_benchmarks(capability: &mut Capability, node: &NodeState) {
    let stored = node.readings.stored.required(&mut capability.unavailable);
    let stored_histories = stored.map_or(&[][..], |stored| &stored.histories);
    let activity = lock(&node.plugins.benchmarks.state);
    let hardware = Hardware::of(capability);

    let histories = stored_histories.iter().chain([&activity.unsaved]);
    capability.benchmarks = current_results(histories, &hardware, unix_s());

    let gaps = &mut capability.unavailable;
    for history in stored_histories {
        for gap in history.wrong_results(&hardware) {
            // A failure that this daemon has seen itself is newer, and is added below.
            let name = gap.source.as_deref().unwrap_or_default();
            if !activity.troubles.contains_key(name) {
                gaps.push(gap);
            }
        }
    }
    gaps.extend(stored.and_then(|stored| stored.trouble.clone()));
    gaps.extend(activity.troubles.values().cloned());
}
