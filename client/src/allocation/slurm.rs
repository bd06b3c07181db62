//! Reads a Slurm job's allocation from its variables.

use rollcall_collector::HostList;
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::text::excerpt;

use super::error::{AllocationError, BadVariable};
use super::grant::{BatchJob, Cpus, Gpus, Grant, Grants, Variables, short_name};

/// Where the job's cards on this node are listed, the most exact first.
const GPU_LIST_VARIABLES: [&str; 4] = [
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
];
/// What such a list holds when there are no cards.
const NO_GPU: [&str; 2] = ["NoDevFiles", "-1"];

/// The Slurm job that the variables tell of, if any.
pub(super) fn read(variable: Variables<'_>) -> Result<Option<BatchJob>, AllocationError> {
    let Some(list) = variable("SLURM_JOB_NODELIST").or_else(|| variable("SLURM_NODELIST")) else {
        return Ok(None);
    };
    let hosts: HostList = list
        .parse()
        .map_err(|cause| AllocationError(BadVariable::SlurmNodes(cause)))?;
    let nodes = hosts.iter().len();
    let cpu_counts = cpus_by_node(variable, nodes)?;

    let this_node = match variable("SLURMD_NODENAME") {
        Some(name) => Some(short_name(&name)),
        None => hosts.iter().next().map(|first| short_name(first.name())),
    };
    let gpus_here = listed_gpus(variable);
    let gpus_elsewhere = gpus_on_each_node(variable, nodes);

    let mut grants = Grants::new();
    for (host, cpus) in hosts.iter().zip(cpu_counts) {
        let name = short_name(host.name());
        let gpus = match &gpus_here {
            Some(ids) if this_node.as_ref() == Some(&name) => Gpus::Listed(ids.clone()),
            _ => gpus_elsewhere.clone(),
        };
        let grant = Grant {
            slurm_name: Some(host.name().into()),
            cpus: Cpus::Threads(cpus),
            memory_bytes: memory_bytes(variable, cpus),
            cuda_indices: cuda_indices(variable, &gpus),
            gpus,
        };
        grants.insert(name, grant);
    }
    let id = format!("slurm {}", variable("SLURM_JOB_ID").unwrap_or(list));
    Ok(Some(BatchJob { id, hosts, grants }))
}

/// The job's CPUs on each of its nodes, in the order of its node list.
fn cpus_by_node(variable: Variables<'_>, nodes: usize) -> Result<Vec<u32>, AllocationError> {
    let Some(text) = variable("SLURM_JOB_CPUS_PER_NODE") else {
        // The job has at least one CPU on each node.
        return Ok(vec![1; nodes]);
    };
    match parse_cpu_counts(&text) {
        Some(counts) if counts.len() == nodes => Ok(counts),
        _ => {
            let excerpt = excerpt(&text, 60);
            Err(AllocationError(BadVariable::SlurmCpus { excerpt }))
        }
    }
}

/// Reads counts such as `72(x2),36`.
fn parse_cpu_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (cpus, times) = match item.strip_suffix(')') {
            Some(repeated) => repeated.split_once("(x")?,
            None => (item, "1"),
        };
        let cpus: u32 = cpus.trim().parse().ok()?;
        let times: usize = times.parse().ok()?;
        if times > MAX_NAMES - counts.len() {
            return None;
        }
        counts.extend(std::iter::repeat_n(cpus, times));
    }
    Some(counts)
}

/// The job's memory on a node where it has `cpus`, if Slurm limits it.
fn memory_bytes(variable: Variables<'_>, cpus: u32) -> Option<u64> {
    if let Some(bytes) = bytes_in(variable, "SLURM_MEM_PER_NODE") {
        return Some(bytes);
    }
    let bytes_per_cpu = bytes_in(variable, "SLURM_MEM_PER_CPU")?;
    Some(bytes_per_cpu.saturating_mul(cpus.into()))
}

/// The size in a variable that counts MiB. To Slurm, 0 means all of the node's memory.
fn bytes_in(variable: Variables<'_>, name: &str) -> Option<u64> {
    let mib: u64 = variable(name)?.parse().ok()?;
    (mib > 0).then(|| mib.saturating_mul(1 << 20))
}

/// The job's cards on the node that this process runs on.
fn listed_gpus(variable: Variables<'_>) -> Option<Vec<String>> {
    let list = GPU_LIST_VARIABLES.into_iter().find_map(variable)?;
    let ids = list.split(',').filter(|id| !NO_GPU.contains(id));
    Some(ids.map(str::to_owned).collect())
}

/// Slurm gives CUDA the listed cards in the same order, unless the user has changed that variable.
fn cuda_indices(variable: Variables<'_>, gpus: &Gpus) -> Vec<u32> {
    let list = variable("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let indices: Vec<u32> = list.split(',').map_while(|id| id.parse().ok()).collect();
    match gpus {
        Gpus::Listed(ids) if ids.len() == indices.len() => indices,
        _ => Vec::new(),
    }
}

/// What can be told of the job's cards on a node for which there is no list.
fn gpus_on_each_node(variable: Variables<'_>, nodes: usize) -> Gpus {
    if let Some(per_node) = gpu_count(variable, "SLURM_GPUS_PER_NODE") {
        return Gpus::Count(per_node);
    }
    let is_per_task = variable("SLURM_GPUS_PER_TASK").is_some();
    let total = gpu_count(variable, "SLURM_GPUS");
    // This count is of one node alone. It holds for the others if the job has as many on each.
    let on_this_node = gpu_count(variable, "SLURM_GPUS_ON_NODE");
    match (total, on_this_node) {
        (Some(total), Some(count)) if total == count * nodes => Gpus::Count(count),
        (Some(total), _) if nodes == 1 => Gpus::Count(total),
        (Some(_), _) => Gpus::Unknown,
        (None, _) if is_per_task => Gpus::Unknown,
        (None, count) => Gpus::Count(count.unwrap_or(0)),
    }
}

/// The number of cards in a variable such as `4` or `a100:1,v100:2`.
fn gpu_count(variable: Variables<'_>, name: &str) -> Option<usize> {
    let mut total = 0;
    for item in variable(name)?.split(',') {
        let count: u16 = item.rsplit(':').next()?.parse().ok()?;
        total += usize::from(count);
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// The GPUs on the second node of a job on two, which has these other variables.
    fn gpus_on_second_node(variables: &[(&str, &str)]) -> Gpus {
        let mut variables: HashMap<_, _> = variables.iter().copied().collect();
        variables.insert("SLURM_JOB_NODELIST", "n[1-2]");
        let job = read(&|name| variables.get(name).map(|value| value.to_string()));
        job.unwrap().unwrap().grants["n2"].gpus.clone()
    }

    #[test]
    fn gpus_on_other_nodes_are_neither_invented_nor_denied() {
        let uneven = [("SLURM_GPUS", "4"), ("SLURM_GPUS_ON_NODE", "3")];
        assert_eq!(gpus_on_second_node(&uneven), Gpus::Unknown);
        let even = [("SLURM_GPUS", "4"), ("SLURM_GPUS_ON_NODE", "2")];
        assert_eq!(gpus_on_second_node(&even), Gpus::Count(2));
        let by_model = [("SLURM_GPUS_PER_NODE", "a100:1,v100:2")];
        assert_eq!(gpus_on_second_node(&by_model), Gpus::Count(3));
        assert_eq!(gpus_on_second_node(&[]), Gpus::Count(0));
    }

    #[test]
    fn cpu_counts_repeat_and_are_bounded() {
        assert_eq!(parse_cpu_counts("72(x2),36"), Some(vec![72, 72, 36]));
        assert_eq!(parse_cpu_counts("2(x99999999999)"), None);
        assert_eq!(parse_cpu_counts(""), None);
    }
}
