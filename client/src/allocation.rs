//! The part of a cluster that Slurm or PBS has given to the job that we run in.

use std::collections::HashMap;
use std::sync::Arc;

use rollcall_collector::{Groups, Host, HostFile, HostFormat, HostList};
use rollcall_schemas::model::{
    Availability, Capability, Cluster, GpuAvailability, GpuCapability, Node, NodeState, Status,
    Unavailable, UnavailableCode,
};
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::text::excerpt;

/// A batch job's nodes, and its CPUs, memory and GPUs on each.
#[derive(Debug, Clone)]
pub struct Allocation {
    pub(crate) id: String,
    hosts: HostList,
    /// By short name.
    parts: HashMap<String, Part>,
    /// Slurm counts threads; PBS lists slots.
    counts_threads: bool,
}

#[derive(Debug, Clone, Default)]
struct Part {
    /// The node's name to Slurm.
    slurm_name: Option<String>,
    cpus: u32,
    bytes: Option<u64>,
    gpus: Gpus,
}

#[derive(Debug, Clone)]
enum Gpus {
    /// Indices or UUIDs.
    These(Vec<String>),
    /// Which they are is told only on that node, where the batch system numbers them from 0.
    Count(usize),
    /// The job has GPUs, and how many are here is not told.
    Untold,
}

impl Default for Gpus {
    fn default() -> Self {
        Self::Count(0)
    }
}

/// A batch system's variable could not be understood.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{variable}: {cause}")]
pub struct AllocationError {
    variable: &'static str,
    cause: String,
}

fn wrong<E: ToString>(variable: &'static str) -> impl Fn(E) -> AllocationError {
    move |cause| AllocationError {
        variable,
        cause: cause.to_string(),
    }
}

/// Batch systems and host lists differ in whether a name has its domain.
fn short(name: &str) -> String {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split(|c| c == '.' && !is_address)
        .next()
        .unwrap_or_default()
        .to_lowercase()
}

/// Reads `72(x2),36`.
fn cpu_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (cpus, times) = item
            .strip_suffix(')')
            .map_or(Some((item, "1")), |item| item.split_once("(x"))?;
        let times = times
            .parse()
            .ok()
            .filter(|times: &usize| *times <= MAX_NAMES - counts.len())?;
        counts.extend(std::iter::repeat_n(cpus.trim().parse::<u32>().ok()?, times));
    }
    Some(counts)
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Allocation {
    /// That of this process, if it runs in one.
    pub fn current() -> Result<Option<Self>, AllocationError> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self::of_slurm(&variable)
            .transpose()
            .or_else(|| Self::of_pbs(&variable).transpose())
            .transpose()
    }

    /// Its nodes.
    pub fn hosts(&self) -> &HostList {
        &self.hosts
    }

    fn of_slurm(variable: Variables<'_>) -> Result<Option<Self>, AllocationError> {
        let Some(list) = variable("SLURM_JOB_NODELIST").or_else(|| variable("SLURM_NODELIST"))
        else {
            return Ok(None);
        };
        let hosts: HostList = list.parse().map_err(wrong("SLURM_JOB_NODELIST"))?;
        let text = variable("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default();
        // Without counts, each node has at least one CPU.
        let counts = if text.is_empty() {
            Some(vec![1; hosts.iter().len()])
        } else {
            cpu_counts(&text)
        };
        let counts = counts.filter(|counts| counts.len() == hosts.iter().len());
        let counts = counts.ok_or_else(|| {
            wrong("SLURM_JOB_CPUS_PER_NODE")(format!(
                "'{}' is not a count for each of the job's nodes",
                excerpt(&text, 60)
            ))
        })?;
        let mib = |name| {
            variable(name)?
                .parse::<u64>()
                .ok()
                .filter(|mib| *mib > 0)
                .map(|mib| mib.saturating_mul(1 << 20))
        };
        let ids = [
            "SLURM_STEP_GPUS",
            "SLURM_JOB_GPUS",
            "CUDA_VISIBLE_DEVICES",
            "ROCR_VISIBLE_DEVICES",
        ]
        .into_iter()
        .find_map(variable);
        let ids: Option<Vec<String>> = ids.map(|ids| {
            ids.split(',')
                .filter(|id| !["NoDevFiles", "-1"].contains(id))
                .map(str::to_owned)
                .collect()
        });
        let count = |name| {
            variable(name)?
                .split(',')
                .map(|item| {
                    item.rsplit(':')
                        .next()?
                        .parse::<u16>()
                        .ok()
                        .map(usize::from)
                })
                .sum::<Option<usize>>()
        };
        let (nodes, in_all) = (hosts.iter().len(), count("SLURM_GPUS"));
        // SLURM_GPUS_ON_NODE is of this node alone. It holds for the others if the job was given as many on each.
        let is_even = |own: &usize| {
            in_all.map_or(variable("SLURM_GPUS_PER_TASK").is_none(), |all| {
                all == own * nodes
            })
        };
        let per_node = count("SLURM_GPUS_PER_NODE")
            .or(count("SLURM_GPUS_ON_NODE").filter(is_even))
            .or(in_all.filter(|_| nodes == 1));
        let has_gpus = in_all.is_some() || variable("SLURM_GPUS_PER_TASK").is_some();
        let here = variable("SLURMD_NODENAME")
            .or_else(|| Some(hosts.iter().next()?.name().into()))
            .map(|name| short(&name));
        let part = |(host, cpus): (&Host, u32)| {
            let gpus = match &ids {
                Some(ids) if here == Some(short(host.name())) => Gpus::These(ids.clone()),
                _ if per_node.is_none() && has_gpus => Gpus::Untold,
                _ => Gpus::Count(per_node.unwrap_or(0)),
            };
            let bytes = mib("SLURM_MEM_PER_NODE")
                .or_else(|| Some(mib("SLURM_MEM_PER_CPU")?.saturating_mul(cpus.into())));
            (
                short(host.name()),
                Part {
                    slurm_name: Some(host.name().into()),
                    cpus,
                    bytes,
                    gpus,
                },
            )
        };
        let parts = hosts.iter().zip(counts).map(part).collect();
        Ok(Some(Self {
            id: format!("slurm {}", variable("SLURM_JOB_ID").unwrap_or(list)),
            hosts,
            parts,
            counts_threads: true,
        }))
    }

    fn of_pbs(variable: Variables<'_>) -> Result<Option<Self>, AllocationError> {
        let Some(path) = variable("PBS_NODEFILE") else {
            return Ok(None);
        };
        let content = crate::read_limited(path.as_ref())
            .map_err(|cause| wrong("PBS_NODEFILE")(format!("{path}: {cause}")))?;
        let hosts = HostFile::read(&content, Some(HostFormat::Pbs), &mut Groups::default())
            .map_err(wrong("PBS_NODEFILE"))?
            .hosts;
        // Torque lists `HOST-gpuN`.
        let cards = variable("PBS_GPUFILE")
            .and_then(|path| crate::read_limited(path.as_ref()).ok())
            .unwrap_or_default();
        let cards = String::from_utf8_lossy(&cards);
        // PBS Pro has a line a chunk, and tells the CPUs and GPUs of the first node alone.
        let first = hosts.iter().next().map(|host| short(host.name()));
        let part = |host: &Host| {
            let of_first = |name| variable(name).filter(|_| first == Some(short(host.name())));
            let own = cards
                .lines()
                .filter_map(|line| line.rsplit_once("-gpu"))
                .filter(|(name, _)| short(name) == short(host.name()));
            let mut ids: Vec<String> = own.map(|(_, index)| index.into()).collect();
            ids.extend(
                of_first("CUDA_VISIBLE_DEVICES")
                    .filter(|_| cards.is_empty())
                    .iter()
                    .flat_map(|ids| ids.split(',').map(str::to_owned)),
            );
            let cpus = host
                .slot_limit()
                .max(of_first("NCPUS").and_then(|count| count.parse().ok()))
                .unwrap_or(1);
            (
                short(host.name()),
                Part {
                    slurm_name: None,
                    cpus,
                    bytes: None,
                    gpus: Gpus::These(ids),
                },
            )
        };
        let parts = hosts.iter().map(part).collect();
        Ok(Some(Self {
            id: format!("pbs {}", variable("PBS_JOBID").unwrap_or(path)),
            hosts,
            parts,
            counts_threads: false,
        }))
    }

    fn part(&self, node: &Node) -> Option<&Part> {
        let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
        [&*node.name]
            .into_iter()
            .chain(node.hostname.as_deref())
            .chain(aliases)
            .find_map(|name| self.parts.get(&short(name)))
    }

    /// What Slurm calls a node of its job.
    pub(crate) fn slurm_name(&self, node: &Node) -> Option<&str> {
        self.part(node)?.slurm_name.as_deref()
    }

    /// Leaves of each node what the job has of it, all free. A node without a daemon is taken to have as many
    /// threads a core as `threads_here`.
    pub(crate) fn confine(&self, cluster: &mut Cluster, threads_here: u32) {
        let here = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        for node in &mut cluster.nodes {
            let Some(part) = self.part(node) else {
                node.outside_allocation = Some(true);
                continue;
            };
            let (mut all, mut free) = (
                node.capability.as_deref().cloned().unwrap_or_default(),
                node.availability.as_deref().cloned().unwrap_or_default(),
            );
            let cpu = all.cpu.get_or_insert_default();
            let threads = cpu
                .threads
                .zip(cpu.cores)
                .map_or(threads_here, |(threads, cores)| {
                    threads.div_ceil(cores.max(1))
                })
                .max(1);
            let cores = (if self.counts_threads {
                part.cpus / threads
            } else {
                part.cpus.min(cpu.cores.unwrap_or(u32::MAX))
            })
            .max(1);
            // A launcher in the job numbers the cores that the job has.
            (cpu.usable_cores, cpu.quota_cpus, cpu.core_order) = (Some(cores), None, None);
            let cpu = free.cpu.get_or_insert_default();
            (cpu.free_cores, cpu.free_core_ids) = (Some(cores.into()), None);
            if part.bytes.is_some() {
                (
                    all.memory.get_or_insert_default().usable_bytes,
                    free.memory.get_or_insert_default().available_bytes,
                ) = (part.bytes, part.bytes);
            }
            part.gpus.confine(&mut all, &mut free);
            (node.capability, node.availability) = (Some(Arc::new(all)), Some(Arc::new(free)));
            // The batch system vouches for a node that does not answer.
            if matches!(
                node.state,
                NodeState::Down | NodeState::Late | NodeState::Unknown
            ) {
                node.local = ["localhost", &short(here.trim())]
                    .contains(&&*short(&node.name))
                    .then_some(true);
                (node.state, node.reason, node.status) = (
                    NodeState::Up,
                    None,
                    Some(Arc::new(Status::with(|status| status.ready = Some(true)))),
                );
            }
        }
    }
}

impl Gpus {
    fn confine(&self, all: &mut Capability, free: &mut Availability) {
        let ids = match self {
            Self::These(ids) => ids.clone(),
            Self::Count(count) => (0..*count).map(|index| index.to_string()).collect(),
            Self::Untold => {
                let gap = Unavailable::new(
                    Unavailable::GPUS,
                    UnavailableCode::Failed,
                    "Slurm does not say how many the job has here; --gpus-per-node would",
                );
                (all.gpus, free.gpus, all.unavailable) = (Vec::new(), Vec::new(), vec![gap]);
                return;
            }
        };
        let card = |id: &String| {
            let by_index = id.parse().ok().and_then(|index: usize| all.gpus.get(index));
            let mut card = by_index
                .or_else(|| all.gpus.iter().find(|card| card.uuid.as_ref() == Some(id)))
                .cloned()
                .unwrap_or_default();
            card.uuid = card
                .uuid
                .filter(|_| matches!(self, Self::These(_)))
                .or(Some(id.clone()));
            card
        };
        if ids.len() != all.gpus.len() {
            all.gpus = ids.iter().map(card).collect();
        }
        let idle = |card: &GpuCapability| {
            GpuAvailability::with(|gpu| {
                (gpu.uuid, gpu.free_bytes, gpu.processes) =
                    (card.uuid.clone(), card.memory_bytes, Some(0))
            })
        };
        free.gpus = all.gpus.iter().map(idle).collect();
        all.unavailable.retain(|gap| !gap.is_of_gpus());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_on_other_nodes_are_neither_invented_nor_denied() {
        let on_second_node = |told: &[(&str, &str)]| {
            let all = [told, &[("SLURM_JOB_NODELIST", "n[1-2]")]].concat();
            let variable = |name: &str| {
                all.iter()
                    .find(|(own, _)| *own == name)
                    .map(|(_, value)| value.to_string())
            };
            format!(
                "{:?}",
                Allocation::of_slurm(&variable).unwrap().unwrap().parts["n2"].gpus
            )
        };
        assert_eq!(
            on_second_node(&[("SLURM_GPUS", "4"), ("SLURM_GPUS_ON_NODE", "3")]),
            "Untold"
        );
        assert_eq!(
            on_second_node(&[("SLURM_GPUS", "4"), ("SLURM_GPUS_ON_NODE", "2")]),
            "Count(2)"
        );
        assert_eq!(
            on_second_node(&[("SLURM_GPUS_PER_NODE", "a100:1,v100:2")]),
            "Count(3)"
        );
        assert_eq!(on_second_node(&[]), "Count(0)");
    }

    #[test]
    fn cpu_counts_repeat_and_are_bounded() {
        assert_eq!(cpu_counts("72(x2),36"), Some(vec![72, 72, 36]));
        assert_eq!(
            [cpu_counts("2(x99999999999)"), cpu_counts("")],
            [None, None]
        );
    }
}
