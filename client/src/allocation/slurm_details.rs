//! Completes a Slurm job's grants with what its variables do not tell.

use std::collections::BTreeMap;

use rollcall_launcher::SlurmStep;
use rollcall_schemas::nodeset::fold_for_slurm;
use tokio::task::JoinSet;

use super::grant::{Gpus, Grants};
use super::slurm_cards;
use crate::os::host_name::short_name;
use crate::slurm::{self, SlurmError};

/// Adds each node's memory, its number of GPUs and its layout, from two calls to the controller.
pub(super) async fn add_controllers_word(
    grants: &mut Grants,
    job_id: &str,
) -> Result<(), SlurmError> {
    let names = grants
        .values()
        .filter_map(|grant| grant.slurm_name.as_deref());
    let node_set = fold_for_slurm(names);
    let (parts, nodes) = tokio::try_join!(slurm::job_parts(job_id), slurm::nodes(Some(&node_set)))?;

    for node in nodes {
        if let Some(grant) = grants.get_mut(&short_name(&node.name)) {
            grant.slurm_node = Some(node.facts);
        }
    }
    let mut flags_by_count = BTreeMap::new();
    for (name, part) in &parts {
        let Some(grant) = grants.get_mut(&short_name(name)) else {
            continue;
        };
        grant.memory_bytes = part.memory_bytes.or(grant.memory_bytes);
        if grant.is_of_this_step {
            if part.gpus == 0 && !part.has_gpu_shares {
                grant.gpus = Gpus::Listed(Vec::new());
            }
            continue;
        }
        grant.gpus = match part.gpus {
            0 => Gpus::Listed(Vec::new()),
            _ => Gpus::OfOtherStep,
        };
        let flags = flags_by_count.entry(part.gpus).or_insert_with(|| {
            let counts = parts.iter().map(|(name, part)| (&**name, part.gpus));
            gpu_flags(part.gpus, counts.collect())
        });
        grant.srun_flags = Some(flags.clone());
    }
    Ok(())
}

/// The flags for a step on nodes where the job has `count` GPUs.
///
/// A step that names no GPUs repeats the job's request, and so gets one card under
/// `--gpus-per-task=1`, or is refused under `--gpus`.
fn gpu_flags(count: u32, counts_by_node: Vec<(&str, u32)>) -> Vec<String> {
    if counts_by_node.iter().all(|(_, gpus)| *gpus == 0) {
        return Vec::new();
    }
    if count == 0 {
        return vec!["--gres=none".into()];
    }
    let mut flags = vec![format!("--gres=gpu:{count}")];
    // Slurm 22.05 refuses a step that other nodes of the job would be too small for, unless it is
    // told to leave those out.
    let smaller = counts_by_node.iter().filter(|(_, gpus)| *gpus < count);
    let smaller = fold_for_slurm(smaller.map(|(name, _)| *name));
    if !smaller.is_empty() {
        flags.push(format!("--exclude={smaller}"));
    }
    flags
}

/// Finds out which cards the job has, with one step for all nodes on which it has equally many.
/// After an error, the nodes that it concerns say so, and the others have their cards.
pub(super) async fn add_cards(grants: &mut Grants) -> Result<(), SlurmError> {
    let mut names_by_flags = BTreeMap::<Vec<String>, Vec<String>>::new();
    for grant in grants.values() {
        if grant.gpus == Gpus::OfOtherStep
            && let Some(name) = &grant.slurm_name
            && let Some(flags) = &grant.srun_flags
        {
            let names = names_by_flags.entry(flags.clone()).or_default();
            names.push(name.clone());
        }
    }
    let mut steps = JoinSet::new();
    for (gpu_flags, nodes) in names_by_flags {
        let step = SlurmStep { nodes, gpu_flags };
        steps.spawn(async move { slurm_cards::in_step(&step).await });
    }

    for grant in grants.values_mut() {
        if let Gpus::OfThisStep { has_stale_list } = grant.gpus {
            grant.gpus = Gpus::Listed(slurm_cards::here(has_stale_list).await?);
        }
    }
    let mut outcome = Ok(());
    for answer in steps.join_all().await {
        match answer {
            Ok(cards_by_node) => {
                for (name, cards) in cards_by_node {
                    if let Some(grant) = grants.get_mut(&short_name(&name)) {
                        grant.gpus = Gpus::Listed(cards);
                    }
                }
            }
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_asks_for_all_of_its_nodes_gpus() {
        let uneven = || vec![("n1", 1), ("n2", 0), ("n3", 3)];
        assert_eq!(gpu_flags(3, uneven()), ["--gres=gpu:3", "--exclude=n[1-2]"]);
        assert_eq!(gpu_flags(0, uneven()), ["--gres=none"]);
        assert_eq!(gpu_flags(2, vec![("n1", 2)]), ["--gres=gpu:2"]);
        assert!(gpu_flags(0, vec![("n1", 0)]).is_empty());
    }
}
