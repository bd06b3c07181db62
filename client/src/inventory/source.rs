//! The places that a view of the nodes can come from.

use rollcall_collector::{HostList, LiveView};

use super::this_machine::ThisMachine;
use crate::remote::{Remote, SetupError};
use crate::store::Store;

/// Where the nodes come from.
pub(crate) enum Source {
    /// This machine, read in this process.
    ThisMachine(Box<ThisMachine>),
    /// Hosts that are asked anew for each survey.
    Daemons(HostList),
    /// Hosts that report by themselves, over connections that stay open.
    Live(LiveView),
    /// A `rollcall serve`.
    Service(Remote),
    /// The collectors that publish to one NATS cluster.
    #[cfg(feature = "nats")]
    Nats(std::sync::Arc<crate::nats::NatsView>),
}

/// Why a URL gives no source.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error(transparent)]
    Service(#[from] SetupError),
    #[cfg(feature = "nats")]
    #[error(transparent)]
    Nats(#[from] crate::nats::NatsError),
    #[cfg(not(feature = "nats"))]
    #[error("this build has no NATS; it was made without the feature 'nats'")]
    BuiltWithoutNats,
}

impl Source {
    pub(crate) fn this_machine() -> Self {
        Self::ThisMachine(Box::new(ThisMachine::new()))
    }

    /// The service or NATS cluster at `url`.
    pub(crate) fn at(url: &str) -> Result<Self, UrlError> {
        if url.trim().to_ascii_lowercase().starts_with("nats://") {
            Self::at_nats(url)
        } else {
            Ok(Self::Service(Remote::new(url)?))
        }
    }

    #[cfg(feature = "nats")]
    fn at_nats(url: &str) -> Result<Self, UrlError> {
        let nats = crate::nats::Nats::new(url)?;
        Ok(Self::Nats(crate::nats::NatsView::new(nats)))
    }

    #[cfg(not(feature = "nats"))]
    fn at_nats(_url: &str) -> Result<Self, UrlError> {
        Err(UrlError::BuiltWithoutNats)
    }

    /// The store that goes with these nodes. A service and NATS each have their own.
    pub(crate) fn usual_store(&self) -> Store {
        match self {
            Self::ThisMachine(_) | Self::Daemons(_) | Self::Live(_) => Store::usual(),
            Self::Service(remote) => Store::of_service(remote.clone()),
            #[cfg(feature = "nats")]
            Self::Nats(view) => Store::of_nats(view.nats().clone()),
        }
    }

    /// Whether others keep the host list, so that a caller can only select from it.
    pub(crate) fn is_served(&self) -> bool {
        !matches!(
            self,
            Self::ThisMachine(_) | Self::Daemons(_) | Self::Live(_)
        )
    }
}
