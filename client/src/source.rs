//! Where a client's view of the nodes comes from.

use std::collections::HashMap;

use rollcall_collector::{Host, HostList, LiveView, Options};
use rollcall_schemas::model::{Cluster, Node};

use crate::remote::Remote;
use crate::store::Store;
use crate::this_machine::{self, ThisMachine};
use crate::{Client, Error};

pub(crate) enum Source {
    ThisMachine(Box<ThisMachine>),
    Daemons(HostList),
    Live(LiveView),
    Service(Remote),
    #[cfg(feature = "nats")]
    Nats(std::sync::Arc<crate::nats::Board>),
}

impl Source {
    pub(crate) fn at(url: &str) -> Result<(Self, Store), String> {
        if !url.trim().to_ascii_lowercase().starts_with("nats://") {
            return Remote::new(url)
                .map(|remote| (Self::Service(remote.clone()), Store::of_service(remote)));
        }
        #[cfg(feature = "nats")]
        return crate::nats::Nats::new(url).map(|nats| {
            (
                Self::Nats(crate::nats::Board::new(nats.clone())),
                Store::of_nats(nats),
            )
        });
        #[cfg(not(feature = "nats"))]
        Err("this build has no NATS; it was made without the feature 'nats'".into())
    }
}

/// Each node keeps the place that it has among all `hosts`.
async fn survey_without(hosts: &HostList, excluded: &HostList, options: &Options) -> Cluster {
    if excluded.is_empty() {
        return rollcall_collector::survey(hosts, options).await;
    }
    let mut asked = hosts.clone();
    asked.exclude(excluded);
    let mut cluster = rollcall_collector::survey(&asked, options).await;
    let places: HashMap<_, _> = hosts
        .iter()
        .map(|host| (host.name(), host.port()))
        .zip(0..)
        .collect();
    for node in &mut cluster.nodes {
        let host = node
            .place
            .and_then(|place| asked.iter().nth(place as usize));
        node.place = host.and_then(|host| places.get(&(host.name(), host.port())).copied());
    }
    cluster
}

impl Client {
    /// Its nodes, before the claims and drains of its own store; `with_unlisted`, also those of [`Client::only`] that it
    /// does not have.
    pub(crate) async fn ask(
        &self,
        options: &Options,
        with_unlisted: bool,
    ) -> Result<Cluster, Error> {
        let mut cluster = match &*self.source {
            Source::ThisMachine(_)
                if self
                    .excluded
                    .iter()
                    .any(|host| host.name() == "localhost" && !host.has_port()) =>
            {
                Cluster::default()
            }
            Source::ThisMachine(machine) => Cluster::new(machine.sample(options).await),
            Source::Daemons(hosts) => survey_without(hosts, &self.excluded, options).await,
            Source::Live(view) => view.cluster_with(options).await,
            Source::Service(remote) => remote.nodes(self.only.as_ref(), options).await?,
            #[cfg(feature = "nats")]
            Source::Nats(board) => board.cluster().await.map_err(Error::Source)?,
        };
        if let Some(only) = self.only.as_ref().filter(|_| with_unlisted) {
            let unlisted = |host: &Host| {
                Node::with(|node| {
                    (node.name, node.port, node.reason) = (
                        host.name().into(),
                        Some(host.port().into()),
                        Some("no collector lists it".into()),
                    )
                })
            };
            cluster
                .nodes
                .extend(only.missing_from(&cluster.nodes).map(unlisted));
        }
        let (is_excluded, is_wanted) = (
            self.excluded.names(),
            self.only.as_ref().map(HostList::names),
        );
        cluster.nodes.retain(|node| {
            !is_excluded(node) && is_wanted.as_ref().is_none_or(|is_wanted| is_wanted(node))
        });
        if self.caller.is_some() || !matches!(*self.source, Source::ThisMachine(_)) {
            let here = self
                .caller
                .clone()
                .unwrap_or_else(|| Some(this_machine::identity()));
            let here = here
                .as_ref()
                .map(|(boot_id, hostname)| (&**boot_id, &**hostname));
            cluster.nodes.iter_mut().for_each(|node| {
                node.local = (here.is_some() && node.machine() == here).then_some(true)
            });
        }
        Ok(cluster)
    }
}
