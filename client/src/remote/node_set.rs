//! Writes hosts as a node set for a service. A port tells apart several daemons on one host.

use std::collections::BTreeMap;

use rollcall_collector::HostList;
use rollcall_schemas::model::Node;
use rollcall_schemas::{DEFAULT_PORT, nodeset};

/// Names each of `hosts`, with its port if the list gave it one for a daemon.
pub(crate) fn of_hosts(hosts: &HostList) -> String {
    join(hosts.iter().map(|host| {
        let names_a_daemon = host.has_port() && !host.is_ssh();
        (host.name(), names_a_daemon.then(|| host.port().into()))
    }))
}

/// Names each of `nodes`, with its port unless that is the default.
pub(super) fn of_nodes(nodes: &[Node]) -> String {
    join(nodes.iter().map(|node| {
        let port = node.port.filter(|port| *port != u32::from(DEFAULT_PORT));
        (node.name.as_str(), port)
    }))
}

/// Folds the names that have no port, and lists the others one by one.
fn join<'a>(hosts: impl Iterator<Item = (&'a str, Option<u32>)>) -> String {
    let mut names_by_port = BTreeMap::<_, Vec<_>>::new();
    for (name, port) in hosts {
        names_by_port.entry(port).or_default().push(name);
    }

    let mut terms = Vec::new();
    for (port, names) in names_by_port {
        match port {
            None => terms.push(nodeset::fold(names)),
            Some(port) => terms.extend(names.into_iter().map(|name| with_port(name, port))),
        }
    }
    terms.join(",")
}

fn with_port(name: &str, port: u32) -> String {
    let is_ipv6 = name.contains(':');
    if is_ipv6 {
        format!("tcp://[{name}]:{port}")
    } else {
        format!("tcp://{name}:{port}")
    }
}
