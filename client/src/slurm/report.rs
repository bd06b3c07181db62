//! All nodes and the jobs on them, from one call of `sinfo` and one of `squeue`.

use std::collections::HashMap;

use rollcall_schemas::model::{SlurmJob, SlurmNode};
use rollcall_schemas::nodeset::expand;
use rollcall_support::text::excerpt;

use super::command::SlurmError;
use super::gres::gpu_count;
use super::table;
use crate::os::clock::unix_s;

const NODE_FIELDS: [&str; 15] = [
    "NodeList",
    "NodeAddr",
    "NodeHost",
    "StateLong",
    "StateComplete",
    "Reason",
    "User",
    "CPUsState",
    "Sockets",
    "Cores",
    "Threads",
    "Memory",
    "AllocMem",
    "Gres",
    "GresUsed",
];
const JOB_FIELDS: [&str; 12] = [
    "JobID",
    "UserName",
    "Name",
    "NodeList",
    "NumCPUs",
    "TimeUsed",
    "TimeLeft",
    "State",
    "tres-per-job",
    "tres-per-node",
    "tres-per-socket",
    "tres-per-task",
];
const MAX_TEXT_CHARS: usize = 300;

/// A node of Slurm's, with the other names that it may be known by.
#[derive(Debug, Clone)]
pub(crate) struct ListedNode {
    pub(crate) name: String,
    pub(crate) address: String,
    pub(crate) hostname: String,
    pub(crate) facts: SlurmNode,
}

/// All nodes, with their jobs.
pub(super) async fn nodes_with_jobs() -> Result<Vec<ListedNode>, SlurmError> {
    let asking_for_jobs = table::ask("squeue", &["--states=RUNNING,SUSPENDED"], JOB_FIELDS);
    let (mut nodes, jobs) = tokio::try_join!(nodes(None), asking_for_jobs)?;

    let mut jobs_by_node = HashMap::<String, Vec<SlurmJob>>::new();
    for record in jobs {
        let (job, names) = job_of(record);
        for name in names {
            jobs_by_node.entry(name).or_default().push(job.clone());
        }
    }
    for node in &mut nodes {
        node.facts.jobs = jobs_by_node.remove(&node.name).unwrap_or_default();
    }
    Ok(nodes)
}

/// The nodes of a node set, or else all, without their jobs.
pub(crate) async fn nodes(set: Option<&str>) -> Result<Vec<ListedNode>, SlurmError> {
    let asked_unix_s = unix_s();
    let mut flags = vec!["--Node"];
    if let Some(set) = set {
        flags.extend(["--nodes", set]);
    }
    let records = table::ask("sinfo", &flags, NODE_FIELDS).await?;
    let mut nodes: Vec<_> = records
        .into_iter()
        .map(|record| node_of(record, asked_unix_s))
        .collect();
    // A node is listed once for each of its partitions.
    nodes.dedup_by(|one, other| one.name == other.name);
    Ok(nodes)
}

fn node_of(record: [String; NODE_FIELDS.len()], asked_unix_s: f64) -> ListedNode {
    let [
        name,
        address,
        hostname,
        state,
        flags,
        reason,
        reason_user,
        cpus_by_state,
        sockets,
        cores_per_socket,
        threads_per_core,
        memory_mib,
        allocated_mib,
        gres,
        gres_used,
    ] = record;
    let number = |text: &str| text.parse::<u32>().ok();
    let bytes = |mib: &str| Some(u64::from(number(mib)?) << 20);

    let facts = SlurmNode::with(|node| {
        node.name = Some(name.clone());
        node.state = Some(state);
        node.flags = Some(flags.to_lowercase().split('+').collect());
        // Slurm 24.11 keeps the reason of a drain that has been lifted.
        if reason != "none" && node.is_closed() {
            node.reason = Some(excerpt(&reason, MAX_TEXT_CHARS));
            node.reason_user = Some(reason_user).filter(|user| user != "Unknown");
        }
        // These are the allocated, the idle, the other and all CPUs.
        node.allocated_cpus = cpus_by_state.split('/').next().and_then(number);
        node.cpus = cpus_by_state.rsplit('/').next().and_then(number);
        node.cores = number(&sockets)
            .zip(number(&cores_per_socket))
            .and_then(|(sockets, cores)| sockets.checked_mul(cores));
        node.threads_per_core = number(&threads_per_core);
        node.memory_bytes = bytes(&memory_mib);
        node.allocated_bytes = bytes(&allocated_mib);
        node.gpus = Some(gpu_count(&gres));
        node.allocated_gpus = Some(gpu_count(&gres_used));
        node.asked_unix_s = Some(asked_unix_s);
    });
    ListedNode {
        name,
        address,
        hostname,
        facts,
    }
}

/// The job, and the names of its nodes.
fn job_of(record: [String; JOB_FIELDS.len()]) -> (SlurmJob, Vec<String>) {
    let [
        id,
        user,
        name,
        node_set,
        cpus,
        time_used,
        time_left,
        state,
        resources @ ..,
    ] = record;
    let names = expand(&node_set).unwrap_or_default();
    let job = SlurmJob::with(|job| {
        job.id = id;
        job.user = Some(user);
        job.name = Some(excerpt(&name, MAX_TEXT_CHARS));
        job.nodes = Some(names.len() as u32);
        job.cpus = cpus.parse().ok();
        job.has_gpus = Some(resources.iter().any(|list| list.contains("gpu")));
        job.run_s = seconds_in(&time_used);
        job.left_s = seconds_in(&time_left);
        job.suspended = (state == "SUSPENDED").then_some(true);
    });
    (job, names)
}

/// Reads a time such as `5:03` or `2-01:05:03`.
fn seconds_in(time: &str) -> Option<u64> {
    let mut seconds = 0;
    for (part, unit_s) in time.rsplit([':', '-']).zip([1, 60, 3600, 86_400]) {
        seconds += u64::from(part.parse::<u32>().ok()?) * unit_s;
    }
    Some(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_optional_days_and_hours() {
        assert_eq!(seconds_in("5:03"), Some(303));
        assert_eq!(seconds_in("2-01:05:03"), Some(2 * 86_400 + 3903));
        assert_eq!(seconds_in("INVALID"), None);
        assert_eq!(seconds_in("UNLIMITED"), None);
    }
}
