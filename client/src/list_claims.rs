//! Lists the claims of a client's store and of its nodes together.

use std::time::Duration;

use crate::client::Client;
use crate::error::Error;
use crate::inventory::UnlistedHosts;
use crate::os::user;
use crate::store::{Listing, UnaskedNode};

impl Client {
    /// The claims and drains in the client's store, and the claims that its nodes hold for the
    /// running jobs of any user. [`Store::list`](crate::store::Store::list) has the store alone.
    ///
    /// A job that is in both is listed once, with all its nodes. A job that its nodes show to have
    /// ended is left out, even if the store still has its record.
    ///
    /// This fails only if the store cannot be read. Nodes that cannot tell their claims are in
    /// [`Listing::unasked`].
    pub async fn list_claims(&self) -> Result<Listing, Error> {
        // The store comes first, so that no report is older than the store's word that a node holds
        // a claim, unless the report's own age says so.
        let mut listing = self.claims().list().await?;

        // Claims do not depend on a node's checks or GPUs, so nothing waits for those.
        let options = self.engine.options.clone().patience(Duration::ZERO);
        let surveying = self.engine.inventory.nodes(&options, UnlistedHosts::Shown);
        let (surveyed, account) = tokio::join!(surveying, user::current());
        let own_user = account.as_ref().map(|account| account.name.as_str());
        match surveyed {
            Ok(cluster) => listing.merge(&cluster.nodes, own_user),
            Err(error) => listing.unasked.push(UnaskedNode::all(&error)),
        }
        Ok(listing)
    }
}
