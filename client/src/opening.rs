//! Opens a client as the `rollcall` command would: by the environment and the user's config.

use rollcall_collector::{HostList, Options};

use crate::allocation::Allocation;
use crate::client::Client;
use crate::config;
use crate::error::Error;

const URL_SCHEMES: [&str; 4] = ["http://", "https://", "nats://", "unix:"];

impl Client {
    /// Opens the nodes of a node set such as `n[01-16]`, `ssh://gpu[1-4]` or `@rack1`, or those of
    /// a [URL](Client::from_url). An empty text gives a client with no nodes yet.
    ///
    /// With `ROLLCALL_FROM`, a node set selects among that service's nodes, as `-w` does. Inside a
    /// Slurm or PBS job, maps keep to the job's allocation. This reads the user's config, and so
    /// blocks.
    pub fn open(nodes: &str) -> Result<Self, Error> {
        let client = if is_url(nodes) {
            Self::from_url(nodes.trim()).map_err(Error::of_usage)?
        } else {
            Self::of_node_set(nodes)?
        };
        let allocation = Allocation::current().map_err(Error::of_usage)?;
        Ok(client.within(allocation))
    }

    /// Opens the nodes that `rollcall` asks when no flag names any: those of `ROLLCALL_FROM`,
    /// `ROLLCALL_HOSTS`, the batch job or the config, or else this machine. This blocks.
    pub fn usual() -> Result<Self, Error> {
        let allocation = Allocation::current().map_err(Error::of_usage)?;
        if let Some(service) = usual_service()? {
            return Ok(service.within(allocation));
        }
        let client = match config::usual_hosts(allocation.as_ref()).map_err(Error::of_usage)? {
            Some(hosts) => Self::new(hosts, Options::default()),
            None => Self::this_machine(),
        };
        Ok(client.within(allocation))
    }

    /// Reads a node set, with the groups of the user's config. This blocks.
    pub fn hosts_named(set: &str) -> Result<HostList, Error> {
        config::hosts_named(set).map_err(Error::of_usage)
    }

    fn of_node_set(set: &str) -> Result<Self, Error> {
        let service = usual_service()?;
        let hosts = if set.trim().is_empty() {
            HostList::default()
        } else if service.is_some() {
            Self::hosts_named(set)?
        } else {
            config::hosts_to_ask(set).map_err(Error::of_usage)?
        };
        match service {
            Some(service) => Ok(service.only(hosts)),
            None => Ok(Self::new(hosts, Options::default())),
        }
    }
}

fn is_url(nodes: &str) -> bool {
    let nodes = nodes.trim().to_ascii_lowercase();
    URL_SCHEMES.iter().any(|scheme| nodes.starts_with(scheme))
}

/// A client of the service that `ROLLCALL_FROM` names, if it names one.
fn usual_service() -> Result<Option<Client>, Error> {
    let Some(url) = config::service_url() else {
        return Ok(None);
    };
    match Client::from_url(&url) {
        Ok(client) => Ok(Some(client)),
        Err(error) => Err(Error::Usage(format!("ROLLCALL_FROM: {error}"))),
    }
}
