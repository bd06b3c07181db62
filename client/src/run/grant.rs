//! A placement that a job holds: on its nodes, and in the store.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};

use rollcall_launcher::Reservation;
use rollcall_mapper::Placement;

use crate::claims::Renewal;
use crate::client::Client;
use crate::event::Event;
use crate::store::Claim;

pub(super) struct Grant {
    pub(super) placement: Placement,
    /// The store's record. It binds callers of a release that knows of no claims on nodes, and
    /// stands in for the nodes without a login.
    pub(super) claim: Claim,
    pub(super) reservation: Reservation,
    /// Whether the job goes on when one of its nodes holds no claim.
    pub(super) does_without_nodes: bool,
}

impl Grant {
    /// Tells the store which nodes hold the claim, and the user which do not. This must come before
    /// the job starts, since a kill would otherwise leave the store's record in force.
    pub(super) async fn confirm(&self, client: &Client) {
        self.tell_store(client, &self.reservation.holders()).await;
        if !self.does_without_nodes {
            return;
        }
        let mut nodes_by_reason = BTreeMap::<&str, Vec<String>>::new();
        for (name, reason) in self.reservation.without_login() {
            nodes_by_reason.entry(reason).or_default().push(name.into());
        }
        for (reason, nodes) in &nodes_by_reason {
            client.notify(Event::ClaimedOnlyInStore { nodes, reason });
        }
    }

    async fn tell_store(&self, client: &Client, holders: &[String]) {
        if let Err(error) = client.claims().confirm(&self.claim.id, holders).await {
            client.notify(Event::RenewalFailed(&error));
        }
    }

    /// Keeps the claim in force while `work` runs.
    pub(super) async fn hold_during<T>(&self, client: &Client, work: impl Future<Output = T>) -> T {
        tokio::select! {
            outcome = work => outcome,
            never = self.keep_renewing(client) => match never {},
            never = self.stand_in_for_lost_nodes(client), if self.does_without_nodes => match never {},
        }
    }

    /// Of a series of failures, only the first is reported.
    async fn keep_renewing(&self, client: &Client) -> Infallible {
        let is_failing = AtomicBool::new(false);
        let on_renewal = |renewal: Renewal<'_>| match renewal {
            Renewal::Succeeded(_) => is_failing.store(false, Ordering::Relaxed),
            Renewal::Failed(error) => {
                if !is_failing.swap(true, Ordering::Relaxed) {
                    client.notify(Event::RenewalFailed(error));
                }
            }
        };
        client.claims().hold_telling(&self.claim, on_renewal).await;

        if self.reservation.holders().len() == self.placement.nodes.len() {
            client.notify(Event::ClaimLeftToNodes);
        } else {
            client.notify(Event::ClaimLost);
        }
        std::future::pending().await
    }

    /// Puts the store's record back in force for each node that may have let go of the claim.
    async fn stand_in_for_lost_nodes(&self, client: &Client) -> Infallible {
        let mut holders = self.reservation.holders();
        loop {
            let (name, reason) = self.reservation.next_loss().await;
            let Some(index) = holders.iter().position(|holder| holder == name) else {
                continue;
            };
            let nodes = &[holders.swap_remove(index)];
            self.tell_store(client, &holders).await;
            client.notify(Event::ClaimedOnlyInStore {
                nodes,
                reason: &reason,
            });
        }
    }

    pub(super) async fn release(self, client: &Client) {
        let in_store = release_record(client, &self.claim.id);
        tokio::join!(self.reservation.release(), in_store);
    }
}

/// Removes a claim from the store. If that fails, the claim soon expires there.
pub(super) async fn release_record(client: &Client, id: &str) {
    if let Err(error) = client.claims().release(id).await {
        client.notify(Event::ClaimLeft(&error));
    }
}
