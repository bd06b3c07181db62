//! Tells each rank of an MPI job which GPUs are its own.
//!
//! mpirun gives every rank the same environment. So one variable holds a table of all ranks' GPUs,
//! in which each rank looks itself up. The table has a row for each node, with `=` between rows.
//! A row is `NAME/HOSTNAME+VARIABLE+UUIDS+UUIDS...`, with a list of UUIDs for each local rank.

use rollcall_mapper::{Assignment, Placement};
use rollcall_schemas::nodeset::is_host_name;

/// The variable of the table. Open MPI passes on only its own variables, so this is named as one.
const TABLE_VARIABLE: &str = "OMPI_MCA_rollcall_gpus";
/// Where Open MPI, Hydra, torchrun and Slurm put a rank's number on its node.
const LOCAL_RANK_VARIABLES: [&str; 4] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "LOCAL_RANK",
    "SLURM_LOCALID",
];

/// The GPUs of one rank of a job that an [`MpiCommand`](crate::run::MpiCommand) has started.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankGpus {
    /// The variable that selects GPUs of their vendor, such as `CUDA_VISIBLE_DEVICES`.
    pub variable: String,
    /// The value to give it: the GPUs' UUIDs, with commas between them.
    pub uuids: String,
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
            .find_map(|name| std::env::var(name).ok()?.parse::<u16>().ok())
            .map_or(0, usize::from);

        let row = find_row(&table, host).ok_or_else(|| RankGpusError::NoneOnHost(host.into()))?;
        let mut fields = row.split('+').skip(1);
        let variable = fields.next();
        match variable.zip(fields.nth(local_rank)) {
            Some((variable, uuids)) => Ok(Self {
                variable: variable.into(),
                uuids: uuids.into(),
            }),
            None => Err(RankGpusError::TooFew {
                host: host.into(),
                ranks: local_rank + 1,
            }),
        }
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
        variables.push((only.gpu_variable(), only.gpus.join(",")));
    }
    variables
}

fn table_row(assignment: &Assignment) -> String {
    let name = &assignment.name;
    // The node reports its host name, which could hold the table's separators.
    let hostname = assignment.node.hostname.as_deref();
    let hostname = hostname.filter(|name| is_host_name(name)).unwrap_or("");
    let variable = assignment.gpu_variable();
    let by_rank = assignment.gpus_by_rank();
    let lists: Vec<_> = by_rank.map(|uuids| uuids.join(",")).collect();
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
