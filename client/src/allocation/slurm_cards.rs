//! Finds out which cards a Slurm job has, by a look from inside the job on each node.
//!
//! Slurm numbers a job's cards as the node does, unless it hides the others. Only a process of the
//! job can tell which of the two holds, and what the cards' UUIDs are.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use rollcall_launcher::SlurmStep;

use super::grant::GrantedCard;
use crate::slurm::{SlurmError, output_of};

/// A step may have to wait for a prolog, and a driver may take some seconds to start.
const TIMEOUT: Duration = Duration::from_secs(60);
/// What starts the script's line. A prolog may print lines of its own.
const MARK: &str = "rollcall-cards|";
/// It needs nothing of Rollcall on the node. An error of nvidia-smi leaves the last field empty.
const SCRIPT: &str = r#"
uuids=$(timeout 20 nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null) || uuids=
[ -e /dev/kfd ] && amd=amd || amd=
echo "rollcall-cards|$SLURMD_NODENAME|${SLURM_STEP_GPUS:-$SLURM_JOB_GPUS}|\
${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}|$amd|"$uuids
"#;
/// What a list holds when there are no cards.
const NO_GPU: [&str; 3] = ["NoDevFiles", "-1", ""];

/// The job's cards on each node of `step`, by what Slurm calls the node.
pub(super) async fn in_step(
    step: &SlurmStep,
) -> Result<HashMap<String, Vec<GrantedCard>>, SlurmError> {
    let mut srun = step.srun();
    srun.args(["/bin/sh", "-c", SCRIPT]);
    let output = output_of(srun, TIMEOUT).await?;
    let sights = output.lines().filter_map(Sight::read);
    Ok(sights
        .map(|sight| (sight.node.to_owned(), sight.cards()))
        .collect())
}

/// The cards of the step that this process is in, and that its children will be in.
pub(super) async fn here(has_stale_list: bool) -> Result<Vec<GrantedCard>, SlurmError> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT]);
    if has_stale_list {
        shell.env_remove("SLURM_STEP_GPUS");
    }
    let output = output_of(shell, TIMEOUT).await?;
    let sight = output.lines().find_map(Sight::read);
    Ok(sight.map(|sight| sight.cards()).unwrap_or_default())
}

/// What the script has seen on one node.
struct Sight<'a> {
    node: &'a str,
    /// The job's cards, as the node numbers them.
    node_ids: Vec<&'a str>,
    /// The same cards as Slurm names them to the runtime, unless the user has changed that.
    runtime_ids: Vec<&'a str>,
    has_amd_driver: bool,
    /// All of NVIDIA's cards that the job can open, in the order in which CUDA is to number them.
    visible_uuids: Vec<&'a str>,
}

impl<'a> Sight<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let mut fields = line.strip_prefix(MARK)?.split('|');
        let ids = |list: &'a str| list.split(',').filter(|id| !NO_GPU.contains(id)).collect();
        Some(Self {
            node: fields.next()?,
            node_ids: ids(fields.next()?),
            runtime_ids: ids(fields.next()?),
            has_amd_driver: !fields.next()?.is_empty(),
            visible_uuids: fields.next()?.split_whitespace().collect(),
        })
    }

    fn cards(&self) -> Vec<GrantedCard> {
        // With MIG, Slurm names the cards and their instances by UUIDs.
        let is_uuid = |id: &&str| id.starts_with("MIG-") || id.starts_with("GPU-");
        if self.are_runtime_ids_slurms() && self.runtime_ids.iter().all(is_uuid) {
            let uuids = self.runtime_ids.iter();
            return uuids.map(|uuid| GrantedCard::named(uuid)).collect();
        }
        if self.visible_uuids.is_empty() {
            return self.cards_by_index();
        }

        let are_others_hidden = self.visible_uuids.len() <= self.node_ids.len();
        let mut cards = Vec::new();
        for (uuid, index) in self.visible_uuids.iter().zip(0_u32..) {
            if are_others_hidden || self.node_ids.contains(&index.to_string().as_str()) {
                cards.push(GrantedCard {
                    cuda_index: Some(index),
                    ..GrantedCard::named(uuid)
                });
            }
        }
        cards
    }

    /// Without UUIDs, ranks select their cards as Slurm would have them do.
    fn cards_by_index(&self) -> Vec<GrantedCard> {
        let mut cards = Vec::new();
        for (position, node_id) in self.node_ids.iter().enumerate() {
            let runtime_id = self.runtime_ids.get(position);
            let runtime_id = runtime_id.filter(|_| self.are_runtime_ids_slurms());
            cards.push(GrantedCard {
                id_on_node: (*node_id).to_owned(),
                selector: runtime_id.map(|id| (*id).to_owned()),
                cuda_index: runtime_id.and_then(|id| id.parse().ok()),
                is_amd: self.has_amd_driver,
            });
        }
        cards
    }

    fn are_runtime_ids_slurms(&self) -> bool {
        self.runtime_ids.len() == self.node_ids.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How ranks select the cards of which the script has printed these fields.
    fn selectors(fields: &str) -> String {
        let line = format!("{MARK}n1|{fields}");
        let cards = Sight::read(&line).unwrap().cards();
        let selectors = cards.iter().map(|card| card.selector.as_deref());
        let selectors: Vec<_> = selectors.map(|id| id.unwrap_or("unknown")).collect();
        selectors.join(" ")
    }

    #[test]
    fn the_jobs_cards_are_found_whether_or_not_the_others_are_hidden() {
        assert_eq!(selectors("2,3|2,3||GPU-a GPU-b GPU-c GPU-d"), "GPU-c GPU-d");
        assert_eq!(selectors("2,3|0,1||GPU-c GPU-d"), "GPU-c GPU-d");
        assert_eq!(selectors("|||GPU-a GPU-b"), "");
    }

    #[test]
    fn a_variable_that_the_user_has_set_leads_to_no_other_jobs_card() {
        assert_eq!(selectors("2,3|0,1||GPU-a GPU-b GPU-c GPU-d"), "GPU-c GPU-d");
        assert_eq!(selectors("2|0,1,2,3||"), "unknown");
    }

    #[test]
    fn instances_and_cards_without_uuids_keep_slurms_names() {
        assert_eq!(selectors("4,5|MIG-x,MIG-y||GPU-a"), "MIG-x MIG-y");
        assert_eq!(selectors("2,3|0,1|amd|"), "0 1");
    }
}
