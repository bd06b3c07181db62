//! One node's part of a job.

use crate::pool::Route;

/// One node's part of a job.
#[derive(Debug, Clone)]
pub struct Part {
    pub(super) name: String,
    pub(super) route: Route,
    /// The variables of all its ranks.
    pub(super) variables: Vec<(String, String)>,
    /// Each rank's own variables.
    pub(super) ranks: Vec<Vec<(String, String)>>,
}

impl Part {
    /// A node whose ranks all get these variables. It has no ranks yet.
    pub fn new(name: &str, route: Route, variables: Vec<(String, String)>) -> Self {
        Self {
            name: name.into(),
            route,
            variables,
            ranks: Vec::new(),
        }
    }

    /// Adds a rank that also gets these variables.
    pub fn rank(mut self, variables: Vec<(String, String)>) -> Self {
        self.ranks.push(variables);
        self
    }
}
