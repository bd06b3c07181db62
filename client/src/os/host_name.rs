//! Compares names of hosts.

use std::net::IpAddr;

use rollcall_schemas::model::Node;

/// A host's name in lower case and without its domain, in which batch systems and host lists
/// differ. An address stays whole.
pub(crate) fn short_name(name: &str) -> String {
    match name.split_once('.') {
        Some((host, _domain)) if name.parse::<IpAddr>().is_err() => host.to_lowercase(),
        _ => name.to_lowercase(),
    }
}

/// The [`short_name`] of each name by which a batch system may know `node`, the likeliest first.
pub(crate) fn short_names_of(node: &Node) -> impl Iterator<Item = String> {
    let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
    std::iter::once(&*node.name)
        .chain(node.hostname.as_deref())
        .chain(aliases)
        .map(short_name)
}
