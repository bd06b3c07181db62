//! Who may ask, and for what.

use std::net::IpAddr;

use rollcall_schemas::Sections;
use rollcall_schemas::model::ErrorReply;

use crate::answer::Query;
use crate::config::{Settings, admits};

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
