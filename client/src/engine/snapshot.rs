//! One survey with the store's claims and drains, on which requests are mapped again and again.

use std::time::Instant;

use rollcall_mapper::{Placement, Request};
use rollcall_schemas::model::Node;

use super::mapping::Mapping;
use crate::claims::Ledger;
use crate::error::Error;

/// The nodes and the store at one moment. A caller may change a clone's nodes, to ask what would
/// fit then. Where it changes a node's claims, it must remove that node's `claimed`.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(super) mapping: Mapping,
    pub(super) ledger: Ledger,
    /// When the survey began.
    pub(crate) taken_at: Instant,
}

impl Snapshot {
    /// The request that the survey was for, with its user.
    pub(crate) fn request(&self) -> &Request {
        &self.mapping.request
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.mapping.view.cluster.nodes
    }

    /// Nodes may be changed or appended, but not moved.
    pub(crate) fn nodes_mut(&mut self) -> &mut Vec<Node> {
        &mut self.mapping.view.cluster.nodes
    }

    /// The nodes with the states that the store's drains give them.
    pub(crate) fn nodes_with_drains(&self) -> Vec<Node> {
        let mut nodes = self.nodes().to_vec();
        self.ledger.apply(&mut nodes);
        nodes
    }

    /// Leaves a scheduler out, for a map that only asks whether there is room.
    pub(crate) fn without_scheduler(mut self) -> Self {
        self.mapping.scheduler = None;
        self
    }

    pub(crate) async fn place(mut self, request: Request) -> Result<Placement, Error> {
        self.mapping.request = request;
        if self.mapping.is_quick() {
            self.mapping.place(&self.ledger).outcome
        } else {
            self.mapping.place_on_thread(self.ledger).await
        }
    }
}
