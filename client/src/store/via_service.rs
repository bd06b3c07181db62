//! The store of a service, as one of its users sees it.
//!
//! A claim that is made inside a batch job stays in the user's usual directory, since a service
//! knows nothing of batch jobs. Such claims are listed and released along with the service's, so
//! that the same command finds every claim that the user has made.

use super::files::Files;
use super::timing::READ_PATIENCE;
use crate::claims::listing::{ListedClaim, Listing};
use crate::claims::{Change, Ledger, StoreError};
use crate::os::thread::run_blocking_within;
use crate::remote::Remote;

pub(super) async fn list(remote: &Remote) -> Result<Listing, StoreError> {
    let (listing, batch_claims) = tokio::join!(remote.list(), own_batch_claims());
    let mut listing = listing?;
    for claim in batch_claims {
        // The service may keep its claims in that very directory.
        if !listing.claims.iter().any(|listed| listed.id == claim.id) {
            listing.claims.push(claim);
        }
    }
    // An older service tells no ages, and its claims stay in front.
    let age_s = |claim: &ListedClaim| claim.age_s.unwrap_or(f64::INFINITY);
    listing.claims.sort_by(|a, b| age_s(b).total_cmp(&age_s(a)));
    Ok(listing)
}

/// Renews or releases a claim, and says whether there is or was one.
pub(super) async fn change(remote: &Remote, id: &str, change: Change) -> Result<bool, StoreError> {
    let answer = remote.change(id, change).await;
    if matches!(answer, Ok(true)) {
        return Ok(true);
    }
    // A batch job needs no token, so the service may also have refused to look.
    if let Some((files, ledger)) = read_batch_claims().await
        && ledger.claims.iter().any(|claim| claim.id == id)
    {
        return files.change(id, change, None).await;
    }
    Ok(answer?)
}

async fn own_batch_claims() -> Vec<ListedClaim> {
    let Some((_, ledger)) = read_batch_claims().await else {
        return Vec::new();
    };
    let mut claims = Listing::of(ledger, None).await.claims;
    claims.retain(|claim| claim.mine);
    claims
}

/// The usual directory, and the claims of batch jobs in it. Most users of a service never use that
/// directory, so one that cannot be read is no error here.
async fn read_batch_claims() -> Option<(Files, Ledger)> {
    let files = run_blocking_within(READ_PATIENCE, Files::usual).await?;
    let (mut ledger, _) = files.read_leniently().await.ok()?;
    ledger.claims.retain(|claim| claim.allocation.is_some());
    ledger.drains.clear();
    if ledger.claims.is_empty() {
        return None;
    }
    Some((files, ledger))
}
