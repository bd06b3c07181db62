//! Reads a Slurm job's allocation from its variables.

use rollcall_collector::HostList;
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::text::excerpt;

use super::error::{AllocationError, BadVariable};
use super::grant::{BatchJob, Cpus, Gpus, Grant, Grants, Variables};
use crate::os::host_name::short_name;

/// The Slurm job that the variables tell of, if any.
pub(super) fn read(variable: Variables<'_>) -> Result<Option<BatchJob>, AllocationError> {
    if let Some(job) = heterogeneous_job(variable)? {
        return Ok(Some(job));
    }
    let Some(list) = variable("SLURM_JOB_NODELIST").or_else(|| variable("SLURM_NODELIST")) else {
        return Ok(None);
    };
    let hosts = hosts_in(&list)?;
    let cpu_counts = cpus_by_node(variable, hosts.iter().len())?;
    let this_node = node_of_this_step(variable, &hosts);

    let mut grants = Grants::new();
    for (host, count) in hosts.iter().zip(cpu_counts) {
        let name = short_name(host.name());
        let is_this_node = this_node.as_ref() == Some(&name);
        let grant = Grant {
            slurm_name: Some(host.name().into()),
            cpus: Cpus::OfSlurm {
                count: if is_this_node {
                    cpus_of_this_step(variable, count)
                } else {
                    count
                },
                threads_used: threads_used(variable),
            },
            memory_bytes: memory_bytes(variable, count),
            gpus: if is_this_node {
                gpus_of_this_step(variable, grants.is_empty())
            } else {
                Gpus::Unknown
            },
            is_of_this_step: is_this_node,
            slurm_node: None,
            srun_flags: None,
        };
        grants.insert(name, grant);
    }
    let slurm_id = variable("SLURM_JOB_ID");
    Ok(Some(BatchJob {
        id: format!("slurm {}", slurm_id.as_ref().unwrap_or(&list)),
        hosts,
        grants,
        slurm_id,
        is_heterogeneous: false,
    }))
}

/// A job of several components, with the nodes of all and a grant on none.
fn heterogeneous_job(variable: Variables<'_>) -> Result<Option<BatchJob>, AllocationError> {
    let list_of = |component| variable(&format!("SLURM_JOB_NODELIST_HET_GROUP_{component}"));
    let lists: Vec<String> = (0_u32..).map_while(list_of).collect();
    // A job that was submitted from such a job has inherited its variables.
    let id_of = |component| variable(&format!("SLURM_JOB_ID_HET_GROUP_{component}"));
    let mut ids = (0_u32..).map_while(id_of);
    let own_id = variable("SLURM_JOB_ID").unwrap_or_default();
    if lists.len() < 2 || !ids.any(|id| id == own_id) {
        return Ok(None);
    }
    Ok(Some(BatchJob {
        id: format!("slurm {own_id}"),
        hosts: hosts_in(&lists.join(","))?,
        grants: Grants::new(),
        slurm_id: None,
        is_heterogeneous: true,
    }))
}

fn hosts_in(list: &str) -> Result<HostList, AllocationError> {
    list.parse()
        .map_err(|cause| AllocationError(BadVariable::SlurmNodes(cause)))
}

/// The short name of the node on which this process is in a step. Under `salloc` there is none.
fn node_of_this_step(variable: Variables<'_>, hosts: &HostList) -> Option<String> {
    if is_in_another_jobs_step(variable) {
        return None;
    }
    if let Some(name) = variable("SLURMD_NODENAME") {
        return Some(short_name(&name));
    }
    // Only a batch script has this variable, and it runs on the first node.
    variable("SLURM_JOB_GPUS")?;
    hosts.iter().next().map(|first| short_name(first.name()))
}

/// Whether `salloc` has made this job from within another, whose step's variables it then passes on.
fn is_in_another_jobs_step(variable: Variables<'_>) -> bool {
    let job_of_step = || {
        let pid: u32 = variable("SLURM_TASK_PID")?.parse().ok()?;
        let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let mut entries = environment.split(|byte| *byte == 0);
        let id = entries.find_map(|entry| entry.strip_prefix(b"SLURM_JOB_ID="))?;
        Some(String::from_utf8_lossy(id).into_owned())
    };
    job_of_step().is_some_and(|id| Some(id) != variable("SLURM_JOB_ID"))
}

/// Ranks on this node are children of this process, so they have only what its step has, which may
/// be less than the job's CPUs.
fn cpus_of_this_step(variable: Variables<'_>, of_job: u32) -> u32 {
    let of_step = variable("SLURM_CPUS_ON_NODE").and_then(|count| count.parse().ok());
    let mut cpus = of_job.min(of_step.unwrap_or(u32::MAX));
    if variable("SLURM_CPU_BIND_LIST").is_some()
        && let Ok(of_task) = std::thread::available_parallelism()
    {
        cpus = cpus.min(of_task.get() as u32);
    }
    cpus
}

/// A batch script inherits `SLURM_STEP_GPUS` from the step that it was submitted from. On the script's
/// node, the list is of this job only if it names some of the script's cards, and if this process has
/// indeed fewer cards than the script.
fn gpus_of_this_step(variable: Variables<'_>, is_first_node: bool) -> Gpus {
    let Some(of_script) = variable("SLURM_JOB_GPUS").filter(|_| is_first_node) else {
        return Gpus::OfThisStep {
            has_stale_list: false,
        };
    };
    let of_script: Vec<&str> = of_script.split(',').collect();
    let of_step = variable("SLURM_STEP_GPUS").unwrap_or_default();
    let names_others = of_step.split(',').any(|id| !of_script.contains(&id));
    let visible = variable("CUDA_VISIBLE_DEVICES");
    let has_all = visible.is_some_and(|list| list.split(',').count() == of_script.len());
    Gpus::OfThisStep {
        has_stale_list: names_others || has_all,
    }
}

/// Slurm sets this for `--hint=nomultithread` too.
fn threads_used(variable: Variables<'_>) -> Option<u32> {
    variable("SLURM_THREADS_PER_CORE")?.parse().ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_counts_repeat_and_are_bounded() {
        assert_eq!(parse_cpu_counts("72(x2),36"), Some(vec![72, 72, 36]));
        assert_eq!(parse_cpu_counts("2(x99999999999)"), None);
        assert_eq!(parse_cpu_counts(""), None);
    }
}
