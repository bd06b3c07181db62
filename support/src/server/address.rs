//! The addresses that a server listens on, and the names that it answers to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::text::excerpt;

/// The text is not an address to listen on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("'{0}' is not an address and a port, such as 0.0.0.0:7887 or [::]:7887")]
pub struct AddressError(String);

/// Reads an address to listen on. The only name that it takes is `localhost`.
pub fn parse_address(text: &str, default_port: u16) -> Result<SocketAddr, AddressError> {
    let numeric = text.replacen("localhost", &Ipv4Addr::LOCALHOST.to_string(), 1);
    if let Ok(address) = numeric.parse() {
        return Ok(address);
    }
    match numeric.trim_matches(['[', ']']).parse() {
        Ok(ip) => Ok(SocketAddr::new(ip, default_port)),
        Err(_) => Err(AddressError(excerpt(text, 60))),
    }
}

/// Whether a `Host` header is an address, `localhost`, this machine's host name, or one of `names`.
///
/// This guards against DNS rebinding. Another site can point its own name at this machine, but it
/// cannot make a browser send one of these.
pub fn is_own_host(header: &str, names: &[String]) -> bool {
    let without_port = match header.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => header.split(':').next(),
    };
    let host = without_port.unwrap_or_default().trim_end_matches('.');
    if host.parse::<IpAddr>().is_ok() {
        return true;
    }

    let system = rustix::system::uname();
    let full_name = system.nodename().to_str().unwrap_or_default();
    let short_name = full_name.split('.').next().unwrap_or_default();
    names
        .iter()
        .map(String::as_str)
        .chain(["localhost", full_name, short_name])
        .any(|name| name.eq_ignore_ascii_case(host))
}
