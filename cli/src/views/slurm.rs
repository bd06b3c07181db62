//! The view that puts what Slurm says of each node beside what the node says of itself.

use rollcall_client::model::{SlurmJob, SlurmNode};

use super::cell::Cell::{self, Count, Text};
use super::resources::{CORES, FREE_CORES, FREE_MEMORY, of_nodes};
use super::view::{Row, View, column};

pub const SLURM: View = View {
    remark,
    is_shown_whole: true,
    table_order: &[
        "slurm_state",
        "slurm_cpus",
        "slurm_gpus",
        "usable_cores",
        "free_cores",
        "free_gpus",
        "slurm_jobs",
    ],
    ..of_nodes(
        "slurm",
        &[
            column("SLURM", "slurm_state", |row| {
                slurm(row)?.state.clone().map(Text)
            }),
            column("", "slurm_reason", |row| {
                slurm(row)?.reason.clone().map(Text)
            }),
            column("CPUS HELD", "slurm_cpus", |row| {
                Some(Count(slurm(row)?.allocated_cpus?.into()))
            }),
            column("GPUS HELD", "slurm_gpus", |row| {
                let slurm = slurm(row).filter(|slurm| slurm.gpus > Some(0))?;
                Some(Count(slurm.allocated_gpus?.into()))
            }),
            CORES,
            FREE_CORES,
            FREE_MEMORY,
            column("GPUS FREE", "free_gpus", |row| {
                match row.node.known_gpus() {
                    (Some(1..), Some(free)) => Some(Count(free as u64)),
                    _ => None,
                }
            }),
            column("JOBS", "slurm_jobs", jobs),
        ],
    )
};

fn slurm(row: Row<'_>) -> Option<&SlurmNode> {
    row.node.slurm.as_deref()
}

fn jobs(row: Row<'_>) -> Option<Cell> {
    let slurm = slurm(row)?;
    let mut labels: Vec<String> = slurm.jobs.iter().map(label).collect();
    if slurm.has_unlisted_jobs() && !slurm.is("completing") {
        labels.push("not all are listed".into());
    }
    (!labels.is_empty()).then(|| Text(labels.join(", ")))
}

/// Such as `4711 (ana)`.
fn label(job: &SlurmJob) -> String {
    let mut label = job.id.clone();
    if let Some(user) = &job.user {
        label += &format!(" ({user})");
    }
    if job.suspended == Some(true) {
        label += " suspended";
    }
    label
}

fn remark(row: Row<'_>) -> Option<String> {
    match (slurm(row), row.node.suspicion()) {
        (
            Some(SlurmNode {
                error: Some(_),
                state: Some(_),
                ..
            }),
            _,
        ) => Some("Slurm does not answer, and this is its last word".into()),
        (_, Some(finding)) => Some(format!("a suspect: {}", finding.message)),
        (_, None) => None,
    }
}
