//! Why a batch job's allocation could not be read.

use rollcall_collector::HostError;

/// A batch system's variable could not be understood.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct AllocationError(pub(super) BadVariable);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadVariable {
    #[error("SLURM_JOB_NODELIST: {0}")]
    SlurmNodes(HostError),
    #[error("SLURM_JOB_CPUS_PER_NODE: '{excerpt}' is not a count for each of the job's nodes")]
    SlurmCpus { excerpt: String },
    /// The cause is kept as text, since an `io::Error` can be neither cloned nor compared.
    #[error("PBS_NODEFILE: {path}: {cause}")]
    PbsFileUnreadable { path: String, cause: String },
    #[error("PBS_NODEFILE: {0}")]
    PbsNodes(HostError),
}
