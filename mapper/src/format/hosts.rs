//! The lines of a hostfile, which has one for each host.

use std::collections::HashMap;
use std::io;

use crate::placement::{Assignment, Placement};

pub(super) struct Host<'a> {
    /// The first assignment that has the host's name.
    pub(super) first: &'a Assignment,
    /// The slots of all assignments that have that name.
    pub(super) slots: u32,
}

/// The node's name in a file for MPI or PVM, neither of which takes an IPv6 address.
pub(super) fn name_for_mpi(assignment: &Assignment) -> io::Result<String> {
    assignment.name_for_mpi().ok_or_else(|| {
        let message = format!(
            "MPI's hostfiles take no IPv6 address, and {} has neither a host name nor an IPv4 \
             address; list it by a name",
            assignment.name
        );
        io::Error::new(io::ErrorKind::InvalidData, message)
    })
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
