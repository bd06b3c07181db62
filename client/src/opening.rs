//! Which nodes a client has: those that the command would take, and changes to that.

use std::sync::Arc;

use crate::config;
use crate::source::Source;
use crate::{Allocation, Client, Error, HostList, Options};

fn is_url(nodes: &str) -> bool {
    let nodes = nodes.trim().to_ascii_lowercase();
    ["http://", "https://", "nats://", "unix:"]
        .iter()
        .any(|scheme| nodes.starts_with(scheme))
}

impl Client {
    /// The nodes of a node set such as `n[01-16]`, `ssh://gpu[1-4]` or `@rack1`, or of a [URL](Client::from_url). An
    /// empty text is no node yet. With `ROLLCALL_FROM`, a node set selects among that service's nodes, as `-w` does. Inside a
    /// Slurm or PBS job, maps keep to that. It reads the user's config, and so blocks.
    pub fn open(nodes: &str) -> Result<Self, Error> {
        let client = if is_url(nodes) {
            Self::from_url(nodes.trim()).map_err(|error| Error::Usage(error.to_string()))?
        } else {
            let hosts = if nodes.trim().is_empty() {
                HostList::default()
            } else {
                Self::hosts_named(nodes)?
            };
            match usual_service()? {
                Some(service) => service.only(hosts),
                None => Self::new(hosts, Options::default()),
            }
        };
        Ok(client.within(allocation()?))
    }

    /// The nodes that `rollcall` asks when no flag names any: those of `ROLLCALL_FROM`, `ROLLCALL_HOSTS`, the batch
    /// job or the config, or else this machine. It blocks.
    pub fn usual() -> Result<Self, Error> {
        let allocation = allocation()?;
        let client = match usual_service()? {
            Some(service) => service,
            None => {
                let hosts = config::usual_hosts(allocation.as_ref())
                    .map_err(|error| Error::Usage(error.to_string()))?;
                hosts.map_or_else(Self::this_machine, |hosts| {
                    Self::new(hosts, Options::default())
                })
            }
        };
        Ok(client.within(allocation))
    }

    /// Reads a node set, with the groups of the user's config. It blocks.
    pub fn hosts_named(set: &str) -> Result<HostList, Error> {
        config::hosts_named(set).map_err(|error| Error::Usage(error.to_string()))
    }

    /// Asks these too, if it was opened with hosts. If it is live, so do its clones.
    pub fn add_hosts(&mut self, more: &HostList) -> Result<(), Error> {
        self.change_hosts(|hosts| *hosts = hosts.iter().chain(more.iter()).cloned().collect())
    }

    /// Undoes [`Client::add_hosts`], also for the hosts that it began with. An entry without a port stands for every port.
    pub fn remove_hosts(&mut self, fewer: &HostList) -> Result<(), Error> {
        self.change_hosts(|hosts| hosts.exclude(fewer))
    }

    fn change_hosts(&mut self, change: impl FnOnce(&mut HostList)) -> Result<(), Error> {
        if let Some(selection) = &mut self.only {
            change(selection);
            return Ok(());
        }
        let mut hosts = match &*self.source {
            Source::Daemons(hosts) => hosts.clone(),
            Source::Live(view) => view.hosts(),
            _ => {
                return Err(Error::Usage(
                    "only a cluster that was opened with a node set can change its hosts".into(),
                ));
            }
        };
        change(&mut hosts);
        if !self.follow(hosts.clone()) {
            self.source = Arc::new(Source::Daemons(hosts));
        }
        Ok(())
    }

    pub(crate) async fn first_answers(&self) {
        if let Source::Live(view) = &*self.source {
            view.first_answers().await;
        }
    }
}

fn usual_service() -> Result<Option<Client>, Error> {
    let url = config::service_url();
    let service = url.map(|url| Client::from_url(&url)).transpose();
    service.map_err(|error| Error::Usage(format!("ROLLCALL_FROM: {error}")))
}

fn allocation() -> Result<Option<Allocation>, Error> {
    Allocation::current().map_err(|error| Error::Usage(error.to_string()))
}
