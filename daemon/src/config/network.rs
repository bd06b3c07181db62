//! The allow list: the networks whose machines may ask.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use rollcall_support::text::excerpt;

/// The length of the prefix `::ffff:0:0/96`, under which IPv6 maps the IPv4 addresses.
const IPV4_MAPPED_PREFIX_BITS: u8 = 96;

/// An entry of the allow list: `192.0.2.0/24`, one address, or `any`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(
    /// `None` stands for `any`.
    Option<IpNet>,
);

/// The text is not a [`Network`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("'{0}' is not an address, a network such as 192.0.2.0/24, or 'any'")]
pub struct NetworkError(String);

impl FromStr for Network {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("any") {
            return Ok(Self(None));
        }

        let network = if let Ok(network) = text.parse::<IpNet>() {
            network
        } else if let Ok(address) = text.parse::<IpAddr>() {
            IpNet::from(address)
        } else {
            return Err(NetworkError(excerpt(text, 60)));
        };
        // Clients are compared in their IPv4 form, so a mapped network must be too.
        Ok(Self(Some(unmapped(network).unwrap_or(network))))
    }
}

/// The IPv4 network that an IPv4-mapped IPv6 network stands for. `None` for any other network.
fn unmapped(network: IpNet) -> Option<IpNet> {
    let IpNet::V6(network) = network else {
        return None;
    };
    let address = network.addr().to_ipv4_mapped()?;
    let prefix_bits = network.prefix_len().checked_sub(IPV4_MAPPED_PREFIX_BITS)?;
    Ipv4Net::new(address, prefix_bits).ok().map(IpNet::V4)
}

/// Whether the allow list `allow` lets `client` ask. An empty list admits loopback alone.
///
/// An IPv4-mapped IPv6 address counts as the IPv4 address that it stands for.
pub fn admits(allow: &[Network], client: IpAddr) -> bool {
    let client = client.to_canonical();
    if allow.is_empty() {
        return client.is_loopback();
    }
    allow.iter().any(|entry| match entry.0 {
        Some(network) => network.contains(&client),
        None => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(allow: &[&str], client: &str) -> bool {
        let allow: Vec<Network> = allow.iter().map(|text| text.parse().unwrap()).collect();
        admits(&allow, client.parse().unwrap())
    }

    #[test]
    fn without_a_list_only_loopback_may_ask() {
        assert!(admitted(&[], "127.0.0.9"));
        assert!(admitted(&[], "::1"));
        assert!(!admitted(&[], "192.0.2.1"));
    }

    #[test]
    fn with_a_list_only_the_listed_may_ask() {
        assert!(admitted(&["192.0.2.77/24"], "192.0.2.1"));
        assert!(!admitted(&["192.0.2.0/24"], "127.0.0.1"));
        assert!(admitted(&["192.0.2.1"], "192.0.2.1"));
        assert!(!admitted(&["192.0.2.1"], "192.0.2.2"));
        assert!(admitted(&["ANY"], "2001:db8::1"));
        assert!(!admitted(&["0.0.0.0/0"], "2001:db8::1"));
    }

    #[test]
    fn mapped_addresses_count_as_ipv4_on_both_sides() {
        assert!(admitted(&["192.0.2.0/24"], "::ffff:192.0.2.1"));
        assert!(admitted(&["::ffff:192.0.2.0/120"], "192.0.2.1"));
        assert!(!admitted(&["::ffff:192.0.2.0/120"], "192.0.3.1"));
    }
}
