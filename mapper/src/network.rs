//! A node's addresses, and the network that a request may name among them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use rollcall_schemas::model::Node;
use serde::{Deserialize, Serialize};

/// The kernel's `IFNAMSIZ`, without the final NUL.
const MAX_INTERFACE_BYTES: usize = 15;

/// The network over which a job's ranks reach each other: a range such as `192.0.2.0/24`, or the
/// name of an interface such as `ib0`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Network(Kind);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Kind {
    Range(IpNet),
    Interface(String),
}

/// The text is not a [`Network`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected a network such as 192.0.2.0/24, or an interface such as ib0")]
#[non_exhaustive]
pub struct NetworkError;

/// One address of a node.
#[derive(Clone, Copy)]
pub(crate) struct NodeAddress<'a> {
    pub(crate) ip: IpAddr,
    /// The addresses that it reaches without a router, where the node tells that.
    pub(crate) subnet: Option<IpNet>,
    interface: Option<&'a str>,
    /// Whether it leads only to the node's own containers or guests.
    pub(crate) is_internal: bool,
}

/// The address at which the node was reached, and then its others, with the most likely first.
pub(crate) fn addresses_of(node: &Node) -> Vec<NodeAddress<'_>> {
    let listed = node
        .capability
        .iter()
        .flat_map(|capability| &capability.addresses);
    let mut addresses = Vec::new();
    for address in listed {
        let Some(ip) = parse_ip(&address.ip) else {
            continue;
        };
        let prefix_bits = address.prefix.and_then(|bits| u8::try_from(bits).ok());
        addresses.push(NodeAddress {
            ip,
            subnet: prefix_bits.and_then(|bits| IpNet::new(ip, bits).ok()),
            interface: address.interface.as_deref(),
            is_internal: address.internal == Some(true),
        });
    }

    if let Some(ip) = parse_ip(&node.address) {
        let reached = match addresses.iter().position(|address| address.ip == ip) {
            Some(index) => addresses.remove(index),
            None => NodeAddress {
                ip,
                subnet: None,
                interface: None,
                is_internal: false,
            },
        };
        addresses.insert(0, reached);
    }
    addresses
}

fn parse_ip(text: &Option<String>) -> Option<IpAddr> {
    text.as_deref()?.parse().ok()
}

impl Network {
    /// The node's address on this network. An interface's IPv4 address goes before its others.
    /// An address such as docker0's does not count, since it leads each node to itself.
    pub(crate) fn address_of(&self, node: &Node) -> Option<IpAddr> {
        let on_network = addresses_of(node)
            .into_iter()
            .filter(|address| !address.is_internal)
            .filter(|address| match &self.0 {
                Kind::Range(range) => range.contains(&address.ip),
                Kind::Interface(name) => address.interface == Some(name),
            });
        on_network
            .map(|address| address.ip)
            .min_by_key(IpAddr::is_ipv6)
    }
}

impl FromStr for Network {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let text = text.trim();
        if let Ok(range) = text.parse::<IpNet>() {
            return Ok(Self(Kind::Range(range.trunc())));
        }
        // Asking for a letter first keeps an address without its prefix from passing for a name.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let is_interface = text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.len() <= MAX_INTERFACE_BYTES
            && text.bytes().all(is_plain);
        if !is_interface {
            return Err(NetworkError);
        }
        Ok(Self(Kind::Interface(text.into())))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Range(range) => range.fmt(f),
            Kind::Interface(name) => f.pad(name),
        }
    }
}

impl TryFrom<String> for Network {
    type Error = NetworkError;

    fn try_from(text: String) -> Result<Self, NetworkError> {
        text.parse()
    }
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        network.to_string()
    }
}
