//! What a client asks for.

use std::net::IpAddr;
use std::sync::Arc;

use rollcall_schemas::Sections;

/// One request for a document, with all that depends on who makes it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Query {
    pub(crate) sections: Sections,
    /// The sections that this client may not have.
    pub(crate) withheld: Sections,
    pub(crate) filter: Arc<ProcessFilter>,
    /// Whether the client asks at a pace of its own, so that the time since its last sample is the
    /// window that it wants.
    pub(crate) is_periodic: bool,
    /// Whether the daemon asks for itself. Such a query starts no plug-in.
    pub(crate) is_own: bool,
    /// The node's address that the client connected to.
    pub(crate) reached_at: Option<IpAddr>,
}

/// The users and the process names to keep in `pids`. An empty list keeps all.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ProcessFilter {
    pub(crate) users: Vec<String>,
    pub(crate) tasks: Vec<String>,
}
