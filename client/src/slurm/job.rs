//! What the controller has given one job on each of its nodes.

use std::collections::HashMap;
use std::process::Command;

use rollcall_schemas::nodeset::expand;

use super::command::{SlurmError, TIMEOUT, output_of};
use super::gres::gpu_count;

/// A job's part of one node.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct JobPart {
    pub(crate) gpus: u32,
    /// Whether the job has a part of a card, by shards or MPS.
    pub(crate) has_gpu_shares: bool,
    /// `None` if Slurm does not share out memory.
    pub(crate) memory_bytes: Option<u64>,
}

/// The parts of the job with this id, by the names of its nodes.
pub(crate) async fn parts(job_id: &str) -> Result<HashMap<String, JobPart>, SlurmError> {
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["--details", "show", "job", job_id]);
    let parts = parts_in(&output_of(scontrol, TIMEOUT).await?, job_id);
    if parts.is_empty() {
        let message = format!("it shows no nodes for the job {job_id}");
        return Err(SlurmError::failed("scontrol", &message));
    }
    Ok(parts)
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=2-3 Mem=200 GRES=gpu:2(IDX:1-2)`.
fn parts_in(output: &str, job_id: &str) -> HashMap<String, JobPart> {
    let mut parts = HashMap::new();
    // One task of an array has the array's id, for which all of its tasks are shown.
    let mut is_this_job = false;
    for line in output.lines() {
        let value = |key: &str| {
            let mut words = line.split_whitespace();
            words.find_map(|word| word.strip_prefix(key))
        };
        if line.starts_with("JobId=") {
            is_this_job = value("JobId=") == Some(job_id);
        }
        if !is_this_job || !line.trim_start().starts_with("Nodes=") {
            continue;
        }
        let memory_mib = value("Mem=").and_then(|mib| mib.parse::<u32>().ok());
        let gres = value("GRES=").unwrap_or_default();
        let part = JobPart {
            gpus: gpu_count(gres),
            has_gpu_shares: gres.contains("shard") || gres.contains("mps"),
            memory_bytes: memory_mib
                .filter(|mib| *mib > 0)
                .map(|mib| u64::from(mib) << 20),
        };
        for name in expand(value("Nodes=").unwrap_or_default()).unwrap_or_default() {
            parts.insert(name, part);
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_of_the_job_itself_count() {
        let output = "JobId=71 ArrayJobId=7 ArrayTaskId=1\n  \
                        Nodes=n9 CPU_IDs=0 Mem=1 GRES=gpu:4(IDX:0-3)\n\
                      JobId=7 ArrayJobId=7 ArrayTaskId=2\n  \
                        NumNodes=3 NumCPUs=6\n  \
                        Nodes=n[1-2] CPU_IDs=2-3 Mem=200 GRES=gpu:a100:2(IDX:1,3)\n  \
                        Nodes=n3 CPU_IDs=0 Mem=0 GRES=\n";
        let parts = parts_in(output, "7");
        let with_gpus = JobPart {
            gpus: 2,
            has_gpu_shares: false,
            memory_bytes: Some(200 << 20),
        };
        assert_eq!(parts.len(), 3);
        assert_eq!(parts["n2"], with_gpus);
        assert_eq!(parts["n3"], JobPart::default());
    }
}
