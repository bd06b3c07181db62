//! The part of a cluster that Slurm or PBS has given to the job that this process runs in.

mod error;
mod grant;
mod pbs;
mod slurm;

use std::sync::Arc;

use rollcall_collector::HostList;
use rollcall_schemas::model::{Cluster, Node, NodeState, Status};

pub use self::error::AllocationError;
use self::grant::{BatchJob, Grant, Grants, short_name};

/// A batch job's nodes, and its CPUs, memory and GPUs on each.
#[derive(Debug, Clone)]
pub struct Allocation {
    /// The batch system and the job's id there. Claims inside the job are marked with it.
    pub(crate) id: String,
    hosts: HostList,
    grants: Grants,
}

impl Allocation {
    /// The allocation of this process, if it runs in one.
    pub fn current() -> Result<Option<Self>, AllocationError> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let job = match slurm::read(&variable)? {
            Some(job) => Some(job),
            None => pbs::read(&variable)?,
        };
        Ok(job.map(|BatchJob { id, hosts, grants }| Self { id, hosts, grants }))
    }

    /// The job's nodes.
    pub fn hosts(&self) -> &HostList {
        &self.hosts
    }

    /// What Slurm calls a node of its job.
    pub(crate) fn slurm_name(&self, node: &Node) -> Option<&str> {
        self.grant(node)?.slurm_name.as_deref()
    }

    /// Cuts each node down to what the job has of it, and shows all of that as free. A node without
    /// a daemon is taken to have `threads_here` threads on each core.
    pub(crate) fn confine(&self, cluster: &mut Cluster, threads_here: u32) {
        let this_host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        for node in &mut cluster.nodes {
            let Some(grant) = self.grant(node) else {
                node.outside_allocation = Some(true);
                continue;
            };
            grant.confine(node, threads_here);
            // Inside a job, MPI takes only the names that the batch system has given it.
            node.reached_at = None;
            if let NodeState::Down | NodeState::Late | NodeState::Unknown = node.state {
                assume_up(node, this_host.trim());
            }
        }
    }

    /// What the job has of `node`, which the batch system may know by any of its names.
    fn grant(&self, node: &Node) -> Option<&Grant> {
        let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
        std::iter::once(&*node.name)
            .chain(node.hostname.as_deref())
            .chain(aliases)
            .find_map(|name| self.grants.get(&short_name(name)))
    }
}

/// Marks a node that does not answer as up, since the batch system vouches for it.
fn assume_up(node: &mut Node, this_host: &str) {
    let name = short_name(&node.name);
    let is_local = name == "localhost" || name == short_name(this_host);
    node.local = is_local.then_some(true);
    node.state = NodeState::Up;
    node.reason = None;
    node.status = Some(Arc::new(Status::with(|status| status.ready = Some(true))));
}
