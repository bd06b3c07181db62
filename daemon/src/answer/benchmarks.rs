//! What the state directory adds to the capability: the results of benchmarks, and lost hardware.

use std::sync::Arc;

use rollcall_schemas::model::Capability;
use rollcall_support::lock;

use crate::plugin_host::baseline::Baseline;
use crate::plugin_host::history::{
    Hardware, History, Subject, benchmark_name, current_results, measured_gpus, unix_s,
};
use crate::sample::NodeState;

/// Adds the results of the benchmarks, and the reasons why any are missing. The GPUs must have been
/// added.
pub(super) fn add_benchmarks(capability: &mut Capability, node: &NodeState) {
    let stored = node.readings.stored.required(&mut capability.unavailable);
    let stored_histories = stored.map_or(&[][..], |stored| &stored.histories);
    let activity = lock(&node.plugins.benchmarks.state);
    let mut histories: Vec<&History> = stored_histories.iter().map(Arc::as_ref).collect();
    histories.push(&activity.unsaved);
    let now_s = unix_s();

    let machine = Subject::Machine(Hardware::of(capability));
    capability.benchmarks = current_results(&histories, &machine, now_s);
    let mut wrong_results = Vec::new();
    for history in stored_histories {
        wrong_results.extend(history.wrong_results(&machine));
    }

    for position in 0..capability.gpus.len() {
        let card = Subject::of_gpu(&capability.gpus[position]);
        // A probe may have given figures of its own for a card that it reports.
        let results = current_results(&histories, &card, now_s);
        if !results.is_empty() {
            capability.gpus[position].benchmarks = results;
        }
        for mut gap in stored_histories
            .iter()
            .flat_map(|history| history.wrong_results(&card))
        {
            gap.source = Some(benchmark_name(&capability.gpus, position));
            wrong_results.push(gap);
        }
    }
    if capability.gpus.is_empty() && node.settings.gpus {
        capability.former_gpus = Some(measured_gpus(&histories, now_s)).filter(|count| *count > 0);
    }

    // A failure that this daemon has seen itself is newer than a stored one.
    let troubles = &activity.troubles;
    wrong_results.retain(|gap| !troubles.contains_key(gap.source.as_deref().unwrap_or_default()));
    let gaps = &mut capability.unavailable;
    gaps.extend(wrong_results);
    gaps.extend(stored.and_then(|stored| stored.trouble.clone()));
    gaps.extend(troubles.values().cloned());
}

/// Adds what the node has lost. The system's record comes last, and counts before a user's own.
pub(super) fn add_losses(capability: &mut Capability, node: &NodeState) {
    let Ok(stored) = node.readings.stored.value() else {
        return;
    };
    if let Some(baseline) = stored.baselines.iter().flatten().next_back() {
        capability.losses = baseline.losses(&Baseline::of(capability, node.settings.gpus));
    }
}
