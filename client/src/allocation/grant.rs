//! What a batch job has been granted on one node, whichever batch system runs it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use rollcall_collector::HostList;
use rollcall_schemas::model::{
    Availability, Capability, GpuAvailability, GpuCapability, Node, Unavailable, UnavailableCode,
};

/// Looks up an environment variable. An empty one counts as unset.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The grant on each node, by the node's [`short_name`].
pub(super) type Grants = HashMap<String, Grant>;

/// What a batch system's variables say of the job.
pub(super) struct BatchJob {
    pub(super) id: String,
    pub(super) hosts: HostList,
    pub(super) grants: Grants,
}

#[derive(Debug, Clone)]
pub(super) struct Grant {
    /// What Slurm calls the node.
    pub(super) slurm_name: Option<String>,
    pub(super) cpus: Cpus,
    pub(super) memory_bytes: Option<u64>,
    pub(super) gpus: Gpus,
    /// The indices by which CUDA knows the listed cards in the job, if the batch system tells them.
    /// Where it hides the node's other cards, they differ from the node's.
    pub(super) cuda_indices: Vec<u32>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Cpus {
    /// Slurm counts hardware threads.
    Threads(u32),
    /// PBS lists slots, each of which gets a core as far as the node has them.
    Slots(u32),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Gpus {
    /// The cards, by index or UUID.
    Listed(Vec<String>),
    /// The number of cards. Which they are is told only on that node, where the batch system
    /// numbers them from 0.
    Count(usize),
    /// The job has GPUs, and the batch system does not say how many are on this node.
    Unknown,
}

/// A host's name in lower case and without its domain, in which batch systems and host lists
/// differ. An address stays whole.
pub(super) fn short_name(name: &str) -> String {
    match name.split_once('.') {
        Some((host, _domain)) if name.parse::<IpAddr>().is_err() => host.to_lowercase(),
        _ => name.to_lowercase(),
    }
}

impl Grant {
    /// Makes `node` show this grant as all that it has, and all of it as free.
    pub(super) fn confine(&self, node: &mut Node, default_threads_per_core: u32) {
        let capability = Arc::make_mut(node.capability.get_or_insert_default());
        let availability = Arc::make_mut(node.availability.get_or_insert_default());
        self.confine_cores(capability, availability, default_threads_per_core);
        if let Some(bytes) = self.memory_bytes {
            capability.memory.get_or_insert_default().usable_bytes = Some(bytes);
            availability.memory.get_or_insert_default().available_bytes = Some(bytes);
        }
        self.confine_gpus(capability, availability);
        // A batch job runs in a cgroup of its own, and not in its user's.
        availability.user_limits.clear();
        availability
            .unavailable
            .retain(|gap| gap.source.as_deref() != Some(Unavailable::USER_LIMITS));
    }

    fn confine_cores(
        &self,
        capability: &mut Capability,
        availability: &mut Availability,
        default_threads_per_core: u32,
    ) {
        let cpu = capability.cpu.get_or_insert_default();
        let threads_per_core = match (cpu.threads, cpu.cores) {
            (Some(threads), Some(cores)) => threads.div_ceil(cores.max(1)),
            _ => default_threads_per_core,
        };
        let cores = match self.cpus {
            Cpus::Threads(threads) => threads / threads_per_core.max(1),
            Cpus::Slots(slots) => slots.min(cpu.cores.unwrap_or(u32::MAX)),
        };
        let cores = cores.max(1);

        cpu.usable_cores = Some(cores);
        cpu.quota_cpus = None;
        let free_cpu = availability.cpu.get_or_insert_default();
        free_cpu.free_cores = Some(cores.into());
        // A launcher in the job numbers only the job's cores, so the node's numbers do not apply.
        cpu.core_order = None;
        free_cpu.free_core_ids = None;
    }

    fn confine_gpus(&self, capability: &mut Capability, availability: &mut Availability) {
        let ids = match &self.gpus {
            Gpus::Listed(ids) => ids.clone(),
            Gpus::Count(count) => (0..*count).map(|index| index.to_string()).collect(),
            Gpus::Unknown => {
                capability.gpus.clear();
                availability.gpus.clear();
                capability.unavailable = vec![Unavailable::new(
                    Unavailable::GPUS,
                    UnavailableCode::Failed,
                    "Slurm does not say how many the job has here; --gpus-per-node would",
                )];
                return;
            }
        };
        // A job that has as many cards as the node has them all, under their own UUIDs.
        if ids.len() != capability.gpus.len() {
            let numbered = ids.iter().enumerate();
            let granted = numbered.map(|(position, id)| self.card(position, id, &capability.gpus));
            capability.gpus = granted.collect();
        }
        let states = &availability.gpus;
        let idle_states = capability.gpus.iter().map(|card| idle(card, states));
        availability.gpus = idle_states.collect();
        capability.unavailable.retain(|gap| !gap.is_of_gpus());
    }

    /// The job's card at `position`, which the batch system calls `id`, with what the node has told
    /// of it.
    fn card(&self, position: usize, id: &str, cards: &[GpuCapability]) -> GpuCapability {
        let by_index = id.parse().ok().and_then(|index: usize| cards.get(index));
        let known = by_index.or_else(|| cards.iter().find(|card| card.uuid.as_deref() == Some(id)));
        let mut card = known.cloned().unwrap_or_default();
        card.index = self.cuda_indices.get(position).copied();
        // A card that is only counted may be any of the node's, so a rank selects it by index.
        if card.uuid.is_none() || !matches!(self.gpus, Gpus::Listed(_)) {
            card.uuid = Some(match card.index {
                Some(index) => index.to_string(),
                None => id.into(),
            });
        }
        card
    }
}

/// The state of a card that nobody uses. The limits that its driver sets in `states` still hold.
fn idle(card: &GpuCapability, states: &[GpuAvailability]) -> GpuAvailability {
    let reported = states.iter().find(|state| state.uuid == card.uuid);
    GpuAvailability::with(|gpu| {
        gpu.compute_mode = reported.and_then(|state| state.compute_mode);
        gpu.needs_reset = reported.and_then(|state| state.needs_reset);
        gpu.uuid = card.uuid.clone();
        gpu.free_bytes = card.memory_bytes;
        gpu.processes = Some(0);
    })
}
