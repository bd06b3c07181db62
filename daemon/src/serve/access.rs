//! Who may ask, and for what.

use std::net::IpAddr;

use rollcall_schemas::Sections;
use rollcall_schemas::model::{Document, ErrorReply};

use crate::answer::Query;
use crate::config::{Settings, admits};

/// Why a client is not served.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0} is not in the daemon's allow list")]
    NotAllowed(IpAddr),
    #[error("{0} is not in the daemon's allow list, which holds for loopback too")]
    LoopbackNotAllowed(IpAddr),
    #[error("this daemon speaks only TLS; ask it as tls://HOST")]
    NeedsTls,
    #[error("the daemon has its limit of {max_connections} connections")]
    Busy { max_connections: usize },
}

impl From<Refusal> for Document {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Busy { .. } => "busy",
            _ => "denied",
        };
        ErrorReply::new(code, refusal.to_string()).into()
    }
}

/// The client at the other end of a connection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Peer {
    /// Over a pipe the client has no address, and is the daemon's own user.
    pub(super) address: Option<IpAddr>,
    /// The node's address that the client connected to.
    pub(super) reached_at: Option<IpAddr>,
}

impl Peer {
    /// Why the allow list keeps this client out, if it does.
    pub(super) fn refusal(&self, settings: &Settings) -> Option<Refusal> {
        let address = self.address?;
        let certificate_is_enough = settings.tls.is_some() && settings.allow.is_empty();
        if certificate_is_enough || admits(&settings.allow, address) {
            None
        } else if address.is_loopback() {
            Some(Refusal::LoopbackNotAllowed(address))
        } else {
            Some(Refusal::NotAllowed(address))
        }
    }

    /// Whether this client's HTTP requests must name the node in their `Host` header. That keeps a
    /// web page from making a browser ask under another site's name.
    ///
    /// With TLS the browser checks the name itself. Other machines call the node by names that it
    /// cannot know, so they are checked only if the config lists those.
    pub(super) fn must_name_this_host(&self, settings: &Settings) -> bool {
        let is_on_this_machine = self
            .address
            .is_some_and(|address| address.is_loopback() || self.reached_at == Some(address));
        settings.tls.is_none() && (is_on_this_machine || !settings.server_names.is_empty())
    }

    /// Fills in the parts of `query` that depend on who asks.
    pub(super) fn restrict(&self, query: &mut Query, settings: &Settings) {
        query.reached_at = self.reached_at;
        query.withheld = settings.withhold;

        let is_remote = self.address.is_some_and(|address| !address.is_loopback());
        if is_remote {
            let closed = Sections::PERSONAL.without(settings.open);
            query.withheld = query.withheld.with(closed);
        }
    }
}
