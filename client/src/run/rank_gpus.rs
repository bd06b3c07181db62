//! Tells each rank of an MPI job which GPUs are its own.
//!
//! mpirun gives every rank the same environment. So one variable holds a table of all ranks' GPUs,
//! in which each rank looks itself up. The table has a row for each node, with `=` between rows.
//! A row is `NAME/HOSTNAME+VARIABLE+UUIDS+UUIDS...`, with a list of UUIDs for each local rank. On
//! a node with cards of both vendors, each list is followed by `@` and that for the other vendor.

use rollcall_mapper::{Assignment, GpuSelection, Placement};
use rollcall_schemas::nodeset::is_host_name;

/// The variable of the table. Open MPI passes on only its own variables, so this is named as one.
const TABLE_VARIABLE: &str = "OMPI_MCA_rollcall_gpus";
/// Where launchers put a rank's number on its node: Open MPI, Hydra, MVAPICH, Cray's PALS, torchrun,
/// Flux and Slurm. Those of the batch systems come last, since their ranks inherit them.
pub(super) const LOCAL_RANK_VARIABLES: [&str; 7] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "LOCAL_RANK",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
];

/// The GPUs of one rank of a job that an [`MpiCommand`](crate::run::MpiCommand) has started.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankGpus {
    /// The variable that selects GPUs of their vendor, such as `CUDA_VISIBLE_DEVICES`.
    pub variable: String,
    /// The value to give it: the GPUs' UUIDs, or their indices if the job asked for those, with
    /// commas between them.
    pub uuids: String,
    /// On a node with cards of both vendors, the same for the other vendor's.
    of_other_vendor: Option<String>,
}

/// Why a process has no GPUs of its own.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RankGpusError {
    /// The process is no rank of a job with GPUs.
    #[error("gpu-exec works under `rollcall alloc --gpus`")]
    NotInJob,
    /// The job has no GPUs on the host of this name.
    #[error("the job has no GPUs on {0}")]
    NoneOnHost(String),
    /// The job has several ranks on the host, and nothing tells this process which of them it is.
    #[error(
        "the job has several ranks on {0}, and none of these says which this is: {names}",
        names = LOCAL_RANK_VARIABLES.join(" ")
    )]
    UnknownRank(String),
    /// More ranks were started on the host than the placement has there.
    #[error("the job has GPUs for fewer than {ranks} ranks on {host}")]
    TooFew {
        /// The host's name.
        host: String,
        /// How many ranks it has at least.
        ranks: usize,
    },
}

impl RankGpus {
    /// The GPUs of this process, by its environment. `host` is this machine's host name.
    pub fn of_this_process(host: &str) -> Result<Self, RankGpusError> {
        let table = std::env::var(TABLE_VARIABLE).map_err(|_| RankGpusError::NotInJob)?;
        let local_rank = LOCAL_RANK_VARIABLES
            .iter()
            .find_map(|name| std::env::var(name).ok()?.parse::<u16>().ok());
        Self::in_table(&table, host, local_rank.map(usize::from))
    }

    fn in_table(table: &str, host: &str, local_rank: Option<usize>) -> Result<Self, RankGpusError> {
        let row = find_row(table, host).ok_or_else(|| RankGpusError::NoneOnHost(host.into()))?;
        let mut fields = row.split('+').skip(1);
        let variable = fields.next().unwrap_or_default();
        let lists: Vec<&str> = fields.collect();

        let local_rank = match local_rank {
            Some(rank) => rank,
            None if lists.len() > 1 => return Err(RankGpusError::UnknownRank(host.into())),
            None => 0,
        };
        let Some(list) = lists.get(local_rank) else {
            return Err(RankGpusError::TooFew {
                host: host.into(),
                ranks: local_rank + 1,
            });
        };
        let mut by_vendor = list.split('@').map(str::to_owned);
        Ok(Self {
            variable: variable.into(),
            uuids: by_vendor.next().unwrap_or_default(),
            of_other_vendor: by_vendor.next(),
        })
    }

    /// All variables that keep a process to these GPUs. [`RankGpus::variable`] is one of them.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let mut selection = GpuSelection {
            nvidia: Some(self.uuids.clone()),
            amd: self.of_other_vendor.clone(),
        };
        if self.variable == GpuSelection::AMD_VARIABLE {
            std::mem::swap(&mut selection.nvidia, &mut selection.amd);
        }
        selection.variables()
    }
}

/// The variables that tell the ranks of `placement` their GPUs. There are none if it has no GPUs.
pub(super) fn variables(placement: &Placement) -> Vec<(&'static str, String)> {
    let with_gpus = placement.nodes.iter().filter(|node| !node.gpus.is_empty());
    let rows: Vec<_> = with_gpus.map(table_row).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let mut variables = vec![(TABLE_VARIABLE, rows.join("="))];
    // A job on one node is kept to its GPUs even if its ranks do not look themselves up.
    if let [only] = &placement.nodes[..] {
        variables.extend(only.gpu_variables(&only.distinct_gpus()));
    }
    variables
}

fn table_row(assignment: &Assignment) -> String {
    let name = &assignment.name;
    // The node reports its host name, which could hold the table's separators.
    let hostname = assignment.node.hostname.as_deref();
    let hostname = hostname.filter(|name| is_host_name(name)).unwrap_or("");
    let variable = assignment.gpu_variable();
    let mut lists = Vec::new();
    for uuids in assignment.gpus_by_rank() {
        let GpuSelection { nvidia, amd } = assignment.gpu_selection(uuids);
        let by_vendor = match variable {
            GpuSelection::AMD_VARIABLE => [amd, nvidia],
            _ => [nvidia, amd],
        };
        lists.push(
            by_vendor
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("@"),
        );
    }
    format!("{name}/{hostname}+{variable}+{}", lists.join("+"))
}

/// The row of `host`: by its whole name, or else by its name without a domain. A table with one row
/// is of a job on one node, whatever that node calls itself.
fn find_row<'a>(table: &'a str, host: &str) -> Option<&'a str> {
    let short_host = before('.', host);
    let mut rows = table.split('=');
    rows.clone()
        .find(|row| names_in(row).any(|name| name == host))
        .or_else(|| rows.find(|row| names_in(row).any(|name| before('.', name) == short_host)))
        .or_else(|| (!table.contains('=')).then_some(table))
}

fn names_in(row: &str) -> impl Iterator<Item = &str> {
    before('+', row).split('/')
}

/// The part of `text` before the first `separator`, or all of it.
fn before(separator: char, text: &str) -> &str {
    text.split(separator).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "a/a+CUDA_VISIBLE_DEVICES+2+0=b/b+ROCR_VISIBLE_DEVICES+GPU-x,GPU-y@\
                         =c/c+ROCR_VISIBLE_DEVICES+GPU-z=d/d+CUDA_VISIBLE_DEVICES+GPU-n@";

    fn variables(host: &str, local_rank: Option<usize>) -> Result<String, RankGpusError> {
        let variables = RankGpus::in_table(TABLE, host, local_rank)?.variables();
        let texts = variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        Ok(texts.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_process_without_a_rank_is_rank_0_only_where_there_is_no_other() {
        assert_eq!(
            variables("a", None),
            Err(RankGpusError::UnknownRank("a".into()))
        );
        assert_eq!(variables("b", None), variables("b", Some(0)));
    }

    #[test]
    fn each_runtime_gets_its_variables_and_the_other_vendors_cards_are_hidden() {
        assert_eq!(
            variables("a", Some(1)).unwrap(),
            "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID"
        );
        assert_eq!(
            variables("b", Some(0)).unwrap(),
            "CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES=GPU-x,GPU-y \
             HIP_VISIBLE_DEVICES=0,1 GPU_DEVICE_ORDINAL=0,1"
        );
        assert_eq!(
            variables("d", Some(0)).unwrap(),
            "CUDA_VISIBLE_DEVICES=GPU-n ROCR_VISIBLE_DEVICES= HIP_VISIBLE_DEVICES=GPU-n"
        );
        assert_eq!(
            variables("c", Some(0)).unwrap(),
            "ROCR_VISIBLE_DEVICES=GPU-z HIP_VISIBLE_DEVICES=0 GPU_DEVICE_ORDINAL=0 \
             CUDA_VISIBLE_DEVICES=0"
        );
    }
}
