//! The choice among the nodes that fit. One file a policy.

pub(crate) mod fastest;

/// A node that can take at least one rank now.
#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    /// Its place in the cluster.
    pub(crate) node: usize,
    pub(crate) room: u32,
    /// The measured speed of one core.
    pub(crate) speed: Option<f64>,
    /// What the policy gives it.
    pub(crate) ranks: u32,
}
