//! Reads the allocation of a Torque or PBS Pro job from its variables and files.

use rollcall_collector::{Groups, HostFile, HostFormat, HostList};
use rollcall_support::file::read_limited;

use super::error::{AllocationError, BadVariable};
use super::grant::{BatchJob, Cpus, Gpus, Grant, GrantedCard, Grants, Variables};
use crate::os::host_name::short_name;

/// The PBS job that the variables tell of, if any.
pub(super) fn read(variable: Variables<'_>) -> Result<Option<BatchJob>, AllocationError> {
    let Some(path) = variable("PBS_NODEFILE") else {
        return Ok(None);
    };
    let hosts = read_node_file(&path).map_err(AllocationError)?;
    let gpu_file = variable("PBS_GPUFILE").and_then(|path| read_limited(path.as_ref()).ok());
    let gpu_file = gpu_file.unwrap_or_default();
    let gpu_file = String::from_utf8_lossy(&gpu_file);
    let first_node = hosts.iter().next().map(|host| short_name(host.name()));

    let mut grants = Grants::new();
    for host in hosts.iter() {
        let name = short_name(host.name());
        let mut slots = host.slot_limit();
        let mut gpus = torque_gpus(&gpu_file, &name);
        // PBS Pro has a line for each chunk, and tells the CPUs and GPUs of the first node alone.
        if first_node.as_ref() == Some(&name) {
            let cpus = variable("NCPUS").and_then(|count| count.parse().ok());
            slots = slots.max(cpus);
            if gpu_file.is_empty()
                && let Some(ids) = variable("CUDA_VISIBLE_DEVICES")
            {
                gpus.extend(ids.split(',').map(str::to_owned));
            }
        }
        let grant = Grant {
            slurm_name: None,
            cpus: Cpus::Slots(slots.unwrap_or(1)),
            memory_bytes: None,
            gpus: Gpus::Listed(gpus.into_iter().map(card).collect()),
            is_of_this_step: false,
            slurm_node: None,
            srun_flags: None,
        };
        grants.insert(name, grant);
    }
    let id = format!("pbs {}", variable("PBS_JOBID").unwrap_or(path));
    Ok(Some(BatchJob {
        id,
        hosts,
        grants,
        slurm_id: None,
        is_heterogeneous: false,
    }))
}

/// PBS names a card by its index on the node, or by its UUID.
fn card(id: String) -> GrantedCard {
    GrantedCard {
        cuda_index: id.parse().ok(),
        id_on_node: id,
        selector: None,
        is_amd: false,
    }
}

fn read_node_file(path: &str) -> Result<HostList, BadVariable> {
    let content = read_limited(path.as_ref()).map_err(|cause| BadVariable::PbsFileUnreadable {
        path: path.into(),
        cause: cause.to_string(),
    })?;
    let file = HostFile::read(&content, Some(HostFormat::Pbs), &mut Groups::default());
    Ok(file.map_err(BadVariable::PbsNodes)?.hosts)
}

/// The indices of one node's cards in Torque's file, whose lines are `HOST-gpuN`.
fn torque_gpus(gpu_file: &str, node: &str) -> Vec<String> {
    gpu_file
        .lines()
        .filter_map(|line| line.rsplit_once("-gpu"))
        .filter(|(host, _)| short_name(host) == node)
        .map(|(_, index)| index.to_owned())
        .collect()
}
