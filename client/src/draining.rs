//! Takes a client's nodes out of service, and puts them back.

use std::collections::HashSet;
use std::time::Duration;

use rollcall_schemas::model::{Node, NodeState};

use crate::client::Client;
use crate::error::Error;

/// What [`Client::resume`] has done for one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resumption {
    /// The store had a drain for the node, and has none now.
    Resumed,
    /// The node was not drained.
    NotDrained,
    /// The node drains itself, by its drain file or `nologin`, which no store can undo.
    StillDrainedOnNode,
    /// A drain of another name holds for the node, since both have one host name. The node's
    /// `reason` has that name.
    StillDrainedAsNamesake,
}

impl Client {
    /// Keeps jobs off all of the client's nodes until they are resumed, and returns those nodes.
    /// [`Client::only`] narrows a client to some of its nodes.
    ///
    /// The nodes are asked for their host names first, so that the drain also holds under other
    /// host lists. If a service does not list one of the hosts, nothing is drained.
    pub async fn drain(&self, reason: &str) -> Result<Vec<Node>, Error> {
        let nodes = self.identify_nodes().await?;
        if self.engine.inventory.source.is_served()
            && let Some(unlisted) = nodes.iter().find(|node| node.place.is_none())
        {
            let message = format!("the service has no node '{}'", unlisted.name);
            return Err(Error::Source(message));
        }
        if !nodes.is_empty() {
            self.claims().drain(&nodes, reason).await?;
        }
        Ok(nodes)
    }

    /// Lets jobs onto all of the client's nodes again, and returns each node with its outcome.
    ///
    /// If one of their drains is not the caller's to end, nothing changes.
    pub async fn resume(&self) -> Result<Vec<(Node, Resumption)>, Error> {
        let nodes = self.identify_nodes().await?;
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let resumed: HashSet<_> = self.claims().resume(&nodes).await?.into_iter().collect();

        let mut outcomes = Vec::new();
        for node in nodes {
            let status = node.status.as_ref();
            let outcome = if status.is_some_and(|status| status.drain.is_some()) {
                Resumption::StillDrainedOnNode
            } else if resumed.contains(&node.name) {
                Resumption::Resumed
            } else if node.state == NodeState::Drained {
                Resumption::StillDrainedAsNamesake
            } else {
                Resumption::NotDrained
            };
            outcomes.push((node, outcome));
        }
        Ok(outcomes)
    }

    /// Surveys the nodes without waiting for their checks and GPUs, since only names matter.
    async fn identify_nodes(&self) -> Result<Vec<Node>, Error> {
        let client = self
            .clone()
            .adjust(|options| options.patience(Duration::ZERO));
        Ok(client.survey().await?.nodes)
    }
}
