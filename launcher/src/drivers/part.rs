//! One node's part of a job.

use std::path::PathBuf;

use crate::base::outcome::{Cause, Refusal};
use crate::pool::Route;
use crate::wire::task::Setting;

/// One node's part of a job.
#[derive(Debug, Clone)]
pub struct Part {
    pub(super) name: String,
    pub(super) route: Route,
    /// The variables of all its ranks.
    pub(super) variables: Vec<(String, String)>,
    /// Each rank's own variables.
    pub(super) ranks: Vec<Vec<(String, String)>>,
    /// The cores to which each rank is bound. It is empty if none is bound.
    pub(super) cores: Vec<Vec<u32>>,
    /// Where its ranks start, if that is not the job's directory.
    directory: Option<PathBuf>,
    /// Why its ranks cannot start, if that is known beforehand.
    pub(super) refusal: Option<Refusal>,
}

impl Part {
    /// A node whose ranks all get these variables. It has no ranks yet.
    pub fn new(name: &str, route: Route, variables: Vec<(String, String)>) -> Self {
        Self {
            name: name.into(),
            route,
            variables,
            ranks: Vec::new(),
            cores: Vec::new(),
            directory: None,
            refusal: None,
        }
    }

    /// Adds a rank that also gets these variables.
    pub fn rank(mut self, variables: Vec<(String, String)>) -> Self {
        self.ranks.push(variables);
        self
    }

    /// Binds each rank to its cores, which are named by their lowest CPUs.
    pub fn bind(&mut self, cores_by_rank: Vec<Vec<u32>>) {
        self.cores = cores_by_rank;
    }

    /// The node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The way to the node's agent.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Starts the node's ranks in this directory.
    pub fn start_in(&mut self, directory: PathBuf) {
        self.directory = Some(directory);
    }

    /// What the node's ranks inherit, in a job with this setting.
    pub(super) fn setting(&self, of_job: &Setting) -> Setting {
        let mut setting = of_job.with_defaults(&self.variables);
        if let Some(directory) = &self.directory {
            setting.directory = directory.into();
        }
        setting
    }

    /// As [`Part::refuse`], for a program that only `mpirun` can start.
    pub fn refuse_for_mpirun(&mut self, reason: String, mpirun: String) {
        self.refusal = Some(Refusal {
            mpirun: Some(mpirun),
            ..Refusal::new(Cause::NeedsMpirun, reason)
        });
    }

    /// Whether [`Part::refuse`] has been called.
    pub fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// Keeps the attempt from starting, with this node to blame.
    pub fn refuse(&mut self, cause: Cause, reason: String) {
        self.refusal = Some(Refusal::new(cause, reason));
    }
}
