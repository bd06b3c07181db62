//! Who may ask, and for what.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use rollcall_schemas::Sections;
use rollcall_schemas::model::ErrorReply;
use rollcall_support::text::excerpt;

use crate::sampler::Query;
use crate::settings::Settings;

/// An entry of the allow list: `192.0.2.0/24`, one address, or `any`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(Option<IpNet>);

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
        let network = text
            .parse::<IpNet>()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let network = network.map_err(|_| NetworkError(excerpt(text, 60)))?;
        // Clients are compared in their IPv4 form, so a mapped network must be too.
        let unmapped = match (
            network.addr().to_canonical(),
            network.prefix_len().checked_sub(96),
        ) {
            (IpAddr::V4(address), Some(prefix)) => {
                Ipv4Net::new(address, prefix).ok().map(IpNet::V4)
            }
            _ => None,
        };
        Ok(Self(unmapped.or(Some(network))))
    }
}

/// The other end of a conversation. Over a pipe it has no address, and is the daemon's own user.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Client {
    pub(crate) address: Option<IpAddr>,
    pub(crate) reached_at: Option<IpAddr>,
}

impl Client {
    /// Why this client may not ask, if it may not.
    pub(crate) fn refusal(&self, settings: &Settings) -> Option<ErrorReply> {
        let goes_by_address = settings.tls.is_none() || !settings.allow.is_empty();
        let address = self
            .address
            .filter(|address| goes_by_address && !admits(&settings.allow, *address))?;
        let hint = if address.is_loopback() {
            ", which holds for loopback too"
        } else {
            ""
        };
        Some(ErrorReply::new(
            "denied",
            format!("{address} is not in the daemon's allow list{hint}"),
        ))
    }

    /// Whether a page could have made it ask under another site's name. Other machines call a node by names that it
    /// cannot know, unless the config lists them; and with TLS a browser checks the name itself.
    pub(crate) fn needs_own_host(&self, settings: &Settings) -> bool {
        let is_here = self
            .address
            .is_some_and(|address| address.is_loopback() || self.address == self.reached_at);
        settings.tls.is_none() && (is_here || !settings.server_names.is_empty())
    }

    /// Fills in what depends on who asks.
    pub(crate) fn asks(&self, query: Query, settings: &Settings) -> Query {
        let is_remote = self.address.is_some_and(|address| !address.is_loopback());
        let withheld = if is_remote {
            Sections::PERSONAL.without(settings.open)
        } else {
            Sections::NONE
        };
        Query {
            withheld: withheld.with(settings.withhold),
            reached_at: self.reached_at,
            ..query
        }
    }
}

/// Whether an allow list lets `client` ask. An empty list admits loopback alone.
pub fn admits(allow: &[Network], client: IpAddr) -> bool {
    let client = client.to_canonical();
    if allow.is_empty() {
        return client.is_loopback();
    }
    allow
        .iter()
        .any(|network| network.0.is_none_or(|network| network.contains(&client)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(allow: &[&str], client: &str) -> bool {
        admits(
            &allow
                .iter()
                .map(|text| text.parse().unwrap())
                .collect::<Vec<_>>(),
            client.parse().unwrap(),
        )
    }

    #[test]
    fn only_the_listed_may_ask_and_without_a_list_only_loopback() {
        assert!(admitted(&[], "127.0.0.9") && admitted(&[], "::1") && !admitted(&[], "192.0.2.1"));
        assert!(
            admitted(&["192.0.2.77/24"], "192.0.2.1") && !admitted(&["192.0.2.0/24"], "127.0.0.1")
        );
        assert!(admitted(&["192.0.2.1"], "192.0.2.1") && !admitted(&["192.0.2.1"], "192.0.2.2"));
        assert!(admitted(&["ANY"], "2001:db8::1") && !admitted(&["0.0.0.0/0"], "2001:db8::1"));
    }

    #[test]
    fn mapped_addresses_count_as_ipv4_on_both_sides() {
        assert!(admitted(&["192.0.2.0/24"], "::ffff:192.0.2.1"));
        assert!(admitted(&["::ffff:192.0.2.0/120"], "192.0.2.1"));
        assert!(!admitted(&["::ffff:192.0.2.0/120"], "192.0.3.1"));
    }
}
