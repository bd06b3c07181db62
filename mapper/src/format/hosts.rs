//! The lines of a hostfile, which has one for each host.

use std::collections::HashMap;

use crate::placement::{Assignment, Placement};

pub(super) struct Host<'a> {
    /// The first assignment that has the host's name.
    pub(super) first: &'a Assignment,
    /// The slots of all assignments that have that name.
    pub(super) slots: u32,
}

/// Merges the placement's nodes by name. Daemons on two ports of one host share a name, and
/// launchers want each host once.
pub(super) fn hosts(placement: &Placement) -> Vec<Host<'_>> {
    let mut slots_by_name: HashMap<&str, u32> = HashMap::new();
    for node in &placement.nodes {
        *slots_by_name.entry(&node.name).or_default() += node.slots;
    }
    let mut hosts = Vec::new();
    for first in &placement.nodes {
        if let Some(slots) = slots_by_name.remove(&*first.name) {
            hosts.push(Host { first, slots });
        }
    }
    hosts
}
