//! The part of a cluster that Slurm or PBS has given to the job that this process runs in.

mod error;
mod grant;
mod pbs;
mod slurm;
mod slurm_cards;
mod slurm_details;

use std::sync::Arc;

use rollcall_collector::HostList;
use rollcall_schemas::model::{Cluster, Node, NodeState, Status};
use tokio::sync::Mutex;

pub use self::error::AllocationError;
use self::grant::{Grant, Grants};
use crate::error::Error;
use crate::os::host_name::{short_name, short_names_of};
use crate::os::machine::threads_per_core;
use crate::slurm::{SlurmError, is_drained_by_slurm};

/// A batch job's nodes, and its CPUs, memory and GPUs on each.
#[derive(Debug, Clone)]
pub struct Allocation {
    /// The batch system and the job's id there. Claims inside the job are marked with it.
    pub(crate) id: String,
    hosts: HostList,
    /// What the job's variables tell.
    grants: Arc<Grants>,
    slurm_id: Option<String>,
    is_heterogeneous: bool,
    /// Clones share this, so that Slurm is asked once.
    learnt: Arc<Mutex<Learnt>>,
}

/// The grants, as far as Slurm has completed them.
#[derive(Debug)]
struct Learnt {
    grants: Grants,
    has_controllers_word: bool,
    has_failed: bool,
}

impl Allocation {
    /// The allocation of this process, if it runs in one.
    pub fn current() -> Result<Option<Self>, AllocationError> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let job = match slurm::read(&variable)? {
            Some(job) => Some(job),
            None => pbs::read(&variable)?,
        };
        Ok(job.map(|job| Self {
            id: job.id,
            hosts: job.hosts,
            grants: Arc::new(job.grants.clone()),
            slurm_id: job.slurm_id,
            is_heterogeneous: job.is_heterogeneous,
            learnt: Arc::new(Mutex::new(Learnt {
                grants: job.grants,
                has_controllers_word: false,
                has_failed: false,
            })),
        }))
    }

    /// The job's nodes.
    pub fn hosts(&self) -> &HostList {
        &self.hosts
    }

    /// Whether the batch system is Slurm.
    #[doc(hidden)]
    pub fn is_slurms(&self) -> bool {
        self.id.starts_with("slurm ")
    }

    /// What Slurm calls a node of its job.
    pub(crate) fn slurm_name(&self, node: &Node) -> Option<&str> {
        grant_on(node, &self.grants)?.slurm_name.as_deref()
    }

    /// Refuses a job in which nothing can be placed.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_heterogeneous {
            return Err(Error::Usage(
                "this Slurm job is heterogeneous, and Rollcall places ranks only in a job of one \
                 component; `srun --het-group=N` starts them"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Cuts each node down to what the job has of it, and shows all of that as free. It finds out
    /// which cards the job has only `with_gpus`, since that takes a step on its nodes.
    ///
    /// After an error the nodes are cut down all the same, by what the job's variables tell. The
    /// first such error is returned.
    pub(crate) async fn confine(
        &self,
        cluster: &mut Cluster,
        with_gpus: bool,
    ) -> Option<SlurmError> {
        let mut learnt = self.learnt.lock().await;
        let outcome = learnt.complete(self.slurm_id.as_deref(), with_gpus).await;
        let trouble = outcome.as_ref().err().map(ToString::to_string);

        let this_host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        // A node without a daemon is taken to be like this machine, unless Slurm knows better.
        let threads_here = threads_per_core();
        for node in &mut cluster.nodes {
            let Some(grant) = grant_on(node, &learnt.grants) else {
                node.outside_allocation = Some(true);
                continue;
            };
            grant.confine(node, threads_here, trouble.as_deref());
            // Inside a job, MPI takes only the names that the batch system has given it.
            node.reached_at = None;
            if let NodeState::Down | NodeState::Late | NodeState::Unknown = node.state {
                assume_up(node, this_host.trim());
            } else if is_drained_by_slurm(node) {
                // A drain keeps only new jobs off.
                node.state = NodeState::Up;
                node.reason = None;
            }
        }
        let error = outcome.err().filter(|_| !learnt.has_failed);
        learnt.has_failed |= error.is_some();
        error
    }
}

impl Learnt {
    /// Asks Slurm for what is still missing.
    async fn complete(
        &mut self,
        slurm_id: Option<&str>,
        with_gpus: bool,
    ) -> Result<(), SlurmError> {
        let mut outcome = Ok(());
        if let Some(id) = slurm_id
            && !self.has_controllers_word
        {
            outcome = slurm_details::add_controllers_word(&mut self.grants, id).await;
            self.has_controllers_word = outcome.is_ok();
        }
        if with_gpus {
            slurm_details::add_cards(&mut self.grants).await?;
        }
        outcome
    }
}

/// What the job has of `node`, which the batch system may know by any of its names.
fn grant_on<'a>(node: &Node, grants: &'a Grants) -> Option<&'a Grant> {
    short_names_of(node).find_map(|name| grants.get(&name))
}

/// Marks a node that does not answer as up, since the batch system vouches for it.
fn assume_up(node: &mut Node, this_host: &str) {
    let name = short_name(&node.name);
    let is_local = name == "localhost" || name == short_name(this_host);
    node.local = is_local.then_some(true);
    node.state = NodeState::Up;
    node.reason = None;
    node.findings.clear();
    node.status = Some(Arc::new(Status::with(|status| status.ready = Some(true))));
}
