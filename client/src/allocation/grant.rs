//! What a batch job has been granted on one node, whichever batch system runs it.

use std::collections::HashMap;
use std::sync::Arc;

use rollcall_collector::HostList;
use rollcall_schemas::model::{
    Availability, Capability, CpuCapability, GpuAvailability, GpuCapability, Node, SlurmNode,
    Unavailable, UnavailableCode,
};

/// Looks up an environment variable. An empty one counts as unset.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The grant on each node, by the node's short name.
pub(super) type Grants = HashMap<String, Grant>;

/// What a batch system's variables say of the job.
pub(super) struct BatchJob {
    pub(super) id: String,
    pub(super) hosts: HostList,
    pub(super) grants: Grants,
    /// The id by which Slurm's controller can be asked about the job.
    pub(super) slurm_id: Option<String>,
    pub(super) is_heterogeneous: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Grant {
    /// What Slurm calls the node.
    pub(super) slurm_name: Option<String>,
    /// Whether this process is in a step of a Slurm job on the node.
    pub(super) is_of_this_step: bool,
    pub(super) cpus: Cpus,
    pub(super) memory_bytes: Option<u64>,
    pub(super) gpus: Gpus,
    /// The node as Slurm's controller has it, once that has been asked.
    pub(super) slurm_node: Option<SlurmNode>,
    /// The flags that give a step the job's GPUs there, once the controller has been asked. The node
    /// of this process's own step needs no other.
    pub(super) srun_flags: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Cpus {
    /// Slurm's CPUs are threads or cores, as its config has it.
    OfSlurm {
        count: u32,
        /// The job's `--threads-per-core`. Slurm counts only so many threads of each of its cores.
        threads_used: Option<u32>,
    },
    /// PBS lists slots, each of which gets a core as far as the node has them.
    Slots(u32),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Gpus {
    Listed(Vec<GrantedCard>),
    /// The cards are those of the step that this process is in, and have not been looked at.
    OfThisStep {
        /// Whether `SLURM_STEP_GPUS` is of another job, from whose step this one was submitted.
        has_stale_list: bool,
    },
    /// The job has cards there, which have not been looked at.
    OfOtherStep,
    /// Slurm has not said whether the job has cards there.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct GrantedCard {
    /// The card's index among all of the node's, or its UUID.
    pub(super) id_on_node: String,
    /// What selects the card inside the job, if that is known.
    pub(super) selector: Option<String>,
    /// The card's index for CUDA inside the job. Where the node's other cards are hidden, it differs
    /// from the node's.
    pub(super) cuda_index: Option<u32>,
    /// Whether the card is AMD's, for a node that does not tell.
    pub(super) is_amd: bool,
}

impl GrantedCard {
    /// A card that has this UUID both on the node and inside the job.
    pub(super) fn named(uuid: &str) -> Self {
        Self {
            id_on_node: uuid.to_owned(),
            selector: Some(uuid.to_owned()),
            cuda_index: None,
            is_amd: false,
        }
    }

    /// What the node has told of this card.
    fn among<'a>(&self, cards: &'a [GpuCapability]) -> Option<&'a GpuCapability> {
        match self.id_on_node.parse::<usize>() {
            Ok(index) => cards.get(index),
            Err(_) => {
                let mut cards = cards.iter();
                cards.find(|card| card.uuid.as_ref() == Some(&self.id_on_node))
            }
        }
    }

    /// The card as the job's ranks know it.
    fn inside_job(&self, reported: Option<&GpuCapability>) -> GpuCapability {
        let mut card = reported.cloned().unwrap_or_default();
        card.index = self.cuda_index;
        let id = self.selector.clone().or(card.uuid);
        card.uuid = Some(id.unwrap_or_else(|| self.id_on_node.clone()));
        if reported.is_none() && self.is_amd {
            card.vendor = Some("amd".into());
        }
        card
    }
}

impl Grant {
    /// Makes `node` show this grant as all that it has, and all of it as free. `trouble` is why
    /// Slurm has not answered, if it has not.
    pub(super) fn confine(
        &self,
        node: &mut Node,
        default_threads_per_core: u32,
        trouble: Option<&str>,
    ) {
        node.srun_flags = self.srun_flags.as_ref().map(|flags| flags.iter().collect());
        let capability = Arc::make_mut(node.capability.get_or_insert_default());
        let availability = Arc::make_mut(node.availability.get_or_insert_default());
        self.confine_cores(capability, availability, default_threads_per_core);
        if let Some(bytes) = self.memory_bytes {
            capability.memory.get_or_insert_default().usable_bytes = Some(bytes);
            availability.memory.get_or_insert_default().available_bytes = Some(bytes);
        }
        self.confine_gpus(capability, availability, trouble);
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
        let cores = match self.cpus {
            Cpus::OfSlurm {
                count,
                threads_used,
            } => {
                count
                    / self
                        .cpus_per_core(cpu, threads_used, default_threads_per_core)
                        .max(1)
            }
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

    /// How many of Slurm's CPUs make one physical core of the job.
    fn cpus_per_core(
        &self,
        cpu: &CpuCapability,
        threads_used: Option<u32>,
        default_threads: u32,
    ) -> u32 {
        let real_threads = match (cpu.threads, cpu.cores) {
            (Some(threads), Some(cores)) => threads.div_ceil(cores.max(1)),
            _ => default_threads,
        };
        let threads_used = threads_used.unwrap_or(u32::MAX);
        let Some(SlurmNode {
            cpus: Some(slurms_cpus),
            cores: Some(slurms_cores),
            threads_per_core: Some(slurms_threads),
            ..
        }) = self.slurm_node
        else {
            return real_threads.min(threads_used);
        };

        if slurms_threads > 1 {
            (slurms_cpus / slurms_cores.max(1)).min(threads_used)
        } else if Some(slurms_cpus) <= cpu.cores {
            // Slurm knows of no threads, and has only as many CPUs as there are cores.
            1
        } else {
            real_threads
        }
    }

    fn confine_gpus(
        &self,
        capability: &mut Capability,
        availability: &mut Availability,
        trouble: Option<&str>,
    ) {
        let reported_cards = std::mem::take(&mut capability.gpus);
        let reported_states = std::mem::take(&mut availability.gpus);
        capability.unavailable.retain(|gap| !gap.is_of_gpus());
        availability.unavailable.retain(|gap| !gap.is_of_gpus());

        let Gpus::Listed(granted_cards) = &self.gpus else {
            let mut reason = String::from("Slurm has not said which the job has here");
            if let Some(trouble) = trouble {
                reason += &format!(": {trouble}");
            }
            let gap = Unavailable::new(Unavailable::GPUS, UnavailableCode::Failed, reason);
            capability.unavailable.insert(0, gap);
            return;
        };
        for granted in granted_cards {
            let reported = granted.among(&reported_cards);
            let uuid = reported.and_then(|card| card.uuid.as_ref());
            let mut states = reported_states.iter();
            let state = states.find(|state| state.uuid.as_ref() == uuid);

            let card = granted.inside_job(reported);
            availability.gpus.push(idle(&card, state));
            capability.gpus.push(card);
        }
    }
}

/// The state of a card that nobody uses. The limits that its driver has `reported` still hold.
fn idle(card: &GpuCapability, reported: Option<&GpuAvailability>) -> GpuAvailability {
    GpuAvailability::with(|gpu| {
        gpu.compute_mode = reported.and_then(|state| state.compute_mode);
        gpu.needs_reset = reported.and_then(|state| state.needs_reset);
        gpu.uuid = card.uuid.clone();
        gpu.free_bytes = card.memory_bytes;
        gpu.processes = Some(0);
    })
}
