//! The node's addresses, and which of them other nodes most likely reach.
//!
//! They come from the routing tables and not from a system call, so that they work under `--root`.
//! /proc/net/fib_trie has the IPv4 addresses, and /proc/net/route their networks and interfaces.
//! The procfs crate has no parser for the first, nor for /proc/net/if_inet6.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;
use procfs::FromBufRead;
use procfs::net::{RouteEntries, RouteEntry};
use rollcall_schemas::Section;
use rollcall_schemas::model::Address;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, text};
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};

/// A node of Kubernetes may have an address for each of thousands of services.
const MAX_ADDRESSES: usize = 32;

/// How Docker, Podman, LXC, libvirt, VirtualBox, VMware and the networks of Kubernetes start the
/// names of their interfaces. Docker also has `br-` and 12 hexadecimal digits.
const INTERNAL_PREFIXES: [&str; 14] = [
    "docker", "podman", "cni", "lxcbr", "lxdbr", "incusbr", "virbr", "vboxnet", "vmnet", "flannel",
    "cilium", "cali", "kube-", "weave",
];

/// The flags of an IPv6 address that will not last, from <linux/if_addr.h>.
const TEMPORARY_OR_DEPRECATED_OR_FAILED: u32 = 0x01 | 0x20 | 0x08;

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// The best address comes first.
    type Value = Vec<Address>;
    const NAME: &'static str = "address";
    const NEEDED_BY: Needs = &[
        (&[Section::Identity, Section::Capability], max_age::SLOW),
        (ANSWERS, max_age::RARE),
    ];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        addresses: &mut Vec<Address>,
    ) -> Result<(), ReadError> {
        let routes = read_routes(files);
        let default_routes = routes.iter().filter(|route| route.mask.is_unspecified());
        let default_route = default_routes.min_by_key(|route| route.metrics);

        let mut found = Vec::new();
        for ip in own_ipv4_addresses(files.read("proc/net/fib_trie").unwrap_or_default()) {
            found.push(FoundAddress::of_ipv4(ip, &routes));
        }
        let ipv6_table = text(files.read("proc/net/if_inet6").unwrap_or_default());
        found.extend(ipv6_table.lines().filter_map(FoundAddress::of_ipv6_line));

        found.sort_by_cached_key(|address| {
            let interface = address.interface.as_ref();
            let has_default_route =
                default_route.is_some_and(|route| Some(&route.iface) == interface);
            let is_unrouted = interface.is_none() && !routes.is_empty();
            (
                address.is_internal(),
                address.ip.is_ipv6(),
                !has_default_route,
                is_unrouted,
            )
        });
        found.truncate(MAX_ADDRESSES);
        *addresses = found.into_iter().map(FoundAddress::into_address).collect();
        Ok(())
    }
}

struct FoundAddress {
    ip: IpAddr,
    prefix_bits: Option<u8>,
    interface: Option<String>,
}

impl FoundAddress {
    /// An address belongs to the narrowest network that needs no gateway and holds it.
    fn of_ipv4(ip: Ipv4Addr, routes: &[RouteEntry]) -> Self {
        let own_network = routes
            .iter()
            .filter(|route| route.gateway.is_unspecified() && !route.mask.is_unspecified())
            .filter_map(|route| {
                Some((
                    Ipv4Net::with_netmask(route.destination, route.mask).ok()?,
                    route,
                ))
            })
            .filter(|(network, _)| network.contains(&ip))
            .max_by_key(|(network, _)| network.prefix_len());
        Self {
            ip: ip.into(),
            prefix_bits: own_network.map(|(network, _)| network.prefix_len()),
            interface: own_network.map(|(_, route)| route.iface.clone()),
        }
    }

    /// Parses a line such as `20010db8000000000000000000000001 02 40 00 80 eth0`. An address that
    /// is not global, or will not last, gives `None`.
    fn of_ipv6_line(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [ip, _index, prefix_bits, _scope, flags, interface] = fields[..] else {
            return None;
        };
        let flags = u32::from_str_radix(flags, 16).ok()?;
        let ip = Ipv6Addr::from(u128::from_str_radix(ip, 16).ok()?);
        // The line's own scope is of no use, since gVisor calls every address global.
        let is_global = !ip.is_loopback() && !ip.is_unicast_link_local();
        if !is_global || flags & TEMPORARY_OR_DEPRECATED_OR_FAILED != 0 {
            return None;
        }
        Some(Self {
            ip: ip.into(),
            prefix_bits: u8::from_str_radix(prefix_bits, 16).ok(),
            interface: Some(interface.to_owned()),
        })
    }

    fn is_internal(&self) -> bool {
        let name = self.interface.as_deref().unwrap_or_default();
        let is_docker_network = name
            .strip_prefix("br-")
            .is_some_and(|id| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        is_docker_network
            || INTERNAL_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
    }

    fn into_address(self) -> Address {
        Address::with(|address| {
            address.ip = Some(self.ip.to_string());
            address.prefix = self.prefix_bits.map(u32::from);
            address.internal = self.is_internal().then_some(true);
            address.interface = self.interface;
        })
    }
}

fn read_routes(files: &mut Files) -> Vec<RouteEntry> {
    let table = files.read("proc/net/route").unwrap_or_default();
    RouteEntries::from_buf_read(table).map_or_else(|_| Vec::new(), |entries| entries.0)
}

/// The addresses of this machine that are neither loopback nor link-local, in ascending order.
///
/// Each leaf of the trie is a line with an address, and then a line for each route to it:
///
/// ```text
/// |-- 192.0.2.11
///    /32 host LOCAL
/// ```
fn own_ipv4_addresses(trie: &[u8]) -> BTreeSet<Ipv4Addr> {
    let mut addresses = BTreeSet::new();
    let mut leaf: Option<Ipv4Addr> = None;
    for line in lines(trie).map(<[u8]>::trim_ascii) {
        if let Some(address) = line.strip_prefix(b"|-- ") {
            leaf = String::from_utf8_lossy(address).parse().ok();
        } else if line == b"/32 host LOCAL"
            && let Some(address) = leaf
            && !address.is_loopback()
            && !address.is_link_local()
        {
            addresses.insert(address);
        }
    }
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    /// The line of /proc/net/route for a network such as `192.0.2.0/24`.
    fn route(interface: &str, network: &str, gateway: &str) -> String {
        let network: Ipv4Net = network.parse().unwrap();
        let [destination, gateway, mask] = [
            network.network(),
            gateway.parse().unwrap(),
            network.netmask(),
        ]
        .map(|ip| u32::from_ne_bytes(ip.octets()));
        format!(
            "{interface}\t{destination:08X}\t{gateway:08X}\t0001\t0\t0\t0\t{mask:08X}\t0\t0\t0\n"
        )
    }

    /// A machine with these IPv4 addresses on these interfaces.
    fn machine(interfaces: &[(&str, &str)], default_interface: Option<&str>) -> Tree {
        let mut trie = "Main:\n  |-- 127.0.0.1\n     /32 host LOCAL\n".to_owned();
        let mut routes = "Iface\tDestination\n".to_owned();
        for (name, network) in interfaces {
            let (ip, _) = network.split_once('/').unwrap();
            trie +=
                &format!("  |-- 9.9.9.0\n     /24 link UNICAST\n  |-- {ip}\n     /32 host LOCAL\n");
            routes += &route(name, network, "0.0.0.0");
        }
        if let Some(name) = default_interface {
            routes += &route(name, "0.0.0.0/0", "192.0.2.1");
        }
        Tree::new(&[("proc/net/fib_trie", &trie), ("proc/net/route", &routes)])
    }

    fn ips_of(machine: &Tree) -> Vec<String> {
        let addresses = machine.read::<Reader>().unwrap();
        addresses
            .into_iter()
            .filter_map(|address| address.ip)
            .collect()
    }

    #[test]
    fn the_default_route_comes_first_and_bridges_of_containers_last() {
        let interfaces = [
            ("docker0", "172.17.0.1/16"),
            ("br-0123456789ab", "172.18.0.1/16"),
            ("ib0", "192.0.0.11/24"),
            ("br-lan", "192.0.2.11/24"),
        ];
        assert_eq!(
            ips_of(&machine(&interfaces, Some("br-lan"))),
            ["192.0.2.11", "192.0.0.11", "172.17.0.1", "172.18.0.1"]
        );
        assert_eq!(ips_of(&machine(&interfaces, None))[0], "192.0.0.11");
    }

    #[test]
    fn a_lasting_ipv6_address_comes_before_that_of_a_bridge() {
        let machine = machine(&[("docker0", "172.17.0.1/16")], None);
        let table = "\
00000000000000000000000000000001 01 80 00 80       lo
fe800000000000000000000000000001 02 40 20 80     eth0
20010db80000000000000000000000aa 02 40 00 01     eth0
20010db8000000000000000000000001 02 40 00 80     eth0
";
        machine.write("proc/net/if_inet6", table);
        assert_eq!(ips_of(&machine), ["2001:db8::1", "172.17.0.1"]);
    }
}
