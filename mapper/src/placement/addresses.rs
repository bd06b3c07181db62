//! The addresses at which a job's nodes reach each other.
//!
//! The address at which the caller has reached a node is usually right. It is not if the caller is
//! on that node, or if it has come in through another network than the one that the nodes share.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use rollcall_schemas::model::Node;
use rollcall_schemas::nodeset::is_host_name;

use super::assignment::{Assignment, Placement};
use crate::network::{Network, NodeAddress, addresses_of};

/// A node's subnets are compared with so many other nodes, which keeps a large job's cost linear.
const COMPARED_NODES: usize = 16;

/// For each of `nodes`, the address at which the others reach it: on `network`, if one is named.
pub fn addresses_among<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    network: Option<&Network>,
) -> Vec<Option<IpAddr>> {
    match network {
        Some(network) => nodes.map(|node| network.address_of(node)).collect(),
        None => choose_among(&nodes.map(addresses_of).collect::<Vec<_>>()),
    }
}

impl Placement {
    /// For each chosen node, the address at which the others reach it, if it has told any.
    pub fn addresses(&self) -> Vec<Option<IpAddr>> {
        let nodes = self.nodes.iter().map(|assignment| &assignment.node);
        addresses_among(nodes, self.network.as_ref())
    }

    /// Names each chosen node by its [address](Placement::addresses), where that is known.
    pub fn by_address(mut self) -> Self {
        let addresses = self.addresses();
        for (assignment, address) in self.nodes.iter_mut().zip(addresses) {
            if let Some(address) = address {
                assignment.name = address.to_string();
            }
        }
        self
    }
}

impl Assignment {
    /// The node's name in a hostfile of MPI. That is where the host list says that it is reached.
    ///
    /// MPI takes no IPv6 address. In place of one, this is the name in the host list, the node's
    /// IPv4 address or the host name that it reports. `None` if it has none of these.
    pub fn name_for_mpi(&self) -> Option<String> {
        for name in [self.reachable_name(), self.node.reachable_name()] {
            if !is_ipv6(name) {
                return Some(name.into());
            }
        }
        let mut addresses = addresses_of(&self.node).into_iter();
        if let Some(ipv4) = addresses.find(|address| address.ip.is_ipv4() && !address.is_internal) {
            return Some(ipv4.ip.to_string());
        }
        let hostname = self.node.hostname.clone()?;
        let leads_there = self.is_local() || !hostname.starts_with("localhost");
        (is_host_name(&hostname) && !is_ipv6(&hostname) && leads_there).then_some(hostname)
    }
}

/// Whether `name` is an IPv6 address, with or without a zone such as `%eth0`.
fn is_ipv6(name: &str) -> bool {
    let address = name.split('%').next().unwrap_or_default();
    address.parse::<Ipv6Addr>().is_ok()
}

/// Picks one of each node's addresses. Among those that serve equally, the first is taken.
fn choose_among(addresses_by_node: &[Vec<NodeAddress<'_>>]) -> Vec<Option<IpAddr>> {
    let mut owner_counts = HashMap::<IpAddr, u32>::new();
    for address in addresses_by_node.iter().flatten() {
        *owner_counts.entry(address.ip).or_default() += 1;
    }
    // An address that several nodes have leads each of them to itself.
    let is_unique = |address: &NodeAddress<'_>| owner_counts[&address.ip] == 1;

    let mut peers = Vec::new();
    for addresses in addresses_by_node.iter().take(COMPARED_NODES) {
        peers.extend(addresses.iter().find(|address| is_unique(address)));
    }

    let mut chosen = Vec::with_capacity(addresses_by_node.len());
    for addresses in addresses_by_node {
        let is_other_node =
            |peer: &&&NodeAddress<'_>| addresses.iter().all(|own| own.ip != peer.ip);
        let best = addresses.iter().enumerate().min_by_key(|(index, address)| {
            let has_neighbour = match address.subnet {
                Some(subnet) => peers
                    .iter()
                    .filter(is_other_node)
                    .any(|peer| subnet.contains(&peer.ip)),
                // Nothing speaks against the address at which the node was reached.
                None => *index == 0,
            };
            let is_of_use = is_unique(address) && !address.is_internal;
            (!is_of_use, !has_neighbour)
        });
        chosen.push(best.map(|(_, address)| address.ip));
    }
    chosen
}
