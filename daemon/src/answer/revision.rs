//! The whole capability, and the revision that tells clients when it has changed.

use std::sync::Arc;
use std::time::SystemTime;

use rollcall_schemas::model::{Capability, Unavailable, UnavailableCode};
use rollcall_support::lock;

use super::benchmarks::{add_benchmarks, add_losses};
use super::capability::capability;
use super::plugins::add_facts;
use crate::plugin_host::Report;
use crate::plugin_host::history::Hardware;
use crate::read::sources::cgroup::Limits;
use crate::sample::{AnySlot, NodeState};

/// Keeps the last capability, so that `status` can give its revision without working it out anew.
pub(super) struct CapabilityCache {
    capability: Arc<Capability>,
    /// What a new capability is compared with.
    without_ages: Capability,
    revision: u64,
    /// What the capability was worked out from. `None` before the first time.
    inputs: Option<Inputs>,
}

/// Enough about the sources and the plug-ins to tell that the capability cannot have changed.
///
/// The settings are not among it, since new settings make every source read again.
struct Inputs {
    /// A digest of the versions of all that is read seldom.
    versions: u64,
    // These two sources are read at every sample, so their versions always differ. The parts that
    // the capability takes from them are compared instead.
    memory_totals: Result<MemoryTotals, Unavailable>,
    limits: Result<Limits, Unavailable>,
}

#[derive(PartialEq)]
struct MemoryTotals {
    memory_bytes: Option<u64>,
    swap_bytes: Option<u64>,
}

impl CapabilityCache {
    pub(super) fn new() -> Self {
        // Counting on from the clock keeps a restarted daemon from repeating a revision.
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            capability: Arc::default(),
            without_ages: Capability::default(),
            revision: since_epoch.as_secs(),
            inputs: None,
        }
    }

    /// The capability. It is worked out anew, so that the ages in it are current.
    pub(super) fn current(&mut self, node: &NodeState, reports: &[Report]) -> Arc<Capability> {
        self.update(node, reports);
        Arc::clone(&self.capability)
    }

    /// A number that grows whenever the capability changes.
    pub(super) fn revision(&mut self, node: &NodeState, reports: &[Report]) -> u64 {
        let inputs = self.inputs.as_ref();
        if !inputs.is_some_and(|inputs| inputs.are_current(node, reports)) {
            self.update(node, reports);
        }
        self.revision
    }

    fn update(&mut self, node: &NodeState, reports: &[Report]) {
        self.inputs = Some(Inputs::of(node, reports));

        let old = &self.capability;
        let mut new = capability(&node.readings, &node.settings, old);
        add_facts(&mut new, reports);
        add_benchmarks(&mut new, node);
        new.unavailable.extend(gpu_search_gap(node));
        add_losses(&mut new, node);

        let new_without_ages = without_ages(&new);
        if new_without_ages != self.without_ages {
            self.without_ages = new_without_ages;
            self.revision += 1;
            node.plugins.benchmarks.capability_changed.notify_one();
        }
        if old.cpu.is_some() && !Hardware::of(&new).is_like(&Hardware::of(old)) {
            tracing::info!("the node's hardware has changed");
            node.plugins.benchmarks.restart();
        }
        self.capability = Arc::new(new);
    }
}

impl Inputs {
    fn of(node: &NodeState, reports: &[Report]) -> Self {
        Self {
            versions: digest_of_versions(node, reports),
            memory_totals: memory_totals(node),
            limits: limits(node).cloned(),
        }
    }

    /// Whether nothing has changed. This runs for every `status`, so it does not copy the limits.
    fn are_current(&self, node: &NodeState, reports: &[Report]) -> bool {
        self.versions == digest_of_versions(node, reports)
            && self.memory_totals == memory_totals(node)
            && self.limits.as_ref() == limits(node).as_deref()
    }
}

fn digest_of_versions(node: &NodeState, reports: &[Report]) -> u64 {
    let readings = &node.readings;
    let versions = [
        readings.topology.version(),
        readings.cpuinfo.version(),
        readings.os.version(),
        readings.links.version(),
        readings.address.version(),
        readings.stored.version(),
        lock(&node.plugins.benchmarks.state).changes,
    ];
    let plugin_versions = reports.iter().map(|report| report.version);

    let mut digest = 0_u64;
    for version in versions.into_iter().chain(plugin_versions) {
        digest = digest.wrapping_mul(1_000_003).wrapping_add(version);
    }
    digest
}

fn memory_totals(node: &NodeState) -> Result<MemoryTotals, Unavailable> {
    let meminfo = node.readings.meminfo.value()?;
    Ok(MemoryTotals {
        memory_bytes: meminfo.bytes("MemTotal"),
        swap_bytes: meminfo.bytes("SwapTotal"),
    })
}

fn limits(node: &NodeState) -> Result<&Limits, Unavailable> {
    Ok(&node.readings.cgroup.value()?.limits)
}

/// A copy to compare, since growing older is no change.
fn without_ages(capability: &Capability) -> Capability {
    let mut capability = capability.clone();
    for label in &mut capability.labels {
        label.age_s = None;
    }
    let of_gpus = capability
        .gpus
        .iter_mut()
        .flat_map(|gpu| &mut gpu.benchmarks);
    for benchmark in of_gpus.chain(&mut capability.benchmarks) {
        benchmark.age_s = None;
    }
    capability
}

/// Why the GPU tools could not be looked for.
fn gpu_search_gap(node: &NodeState) -> Option<Unavailable> {
    if !node.settings.gpus {
        return None;
    }
    let gpu_tools = &node.readings.gpu_tools;
    let gap = gpu_tools.value().err()?;
    // `status` alone starts no search. That is no gap, or the revision would change with the first.
    let was_never_started = gap.code == Some(UnavailableCode::Pending) && !gpu_tools.is_late();
    (!was_never_started).then_some(gap)
}
