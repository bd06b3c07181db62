//! Lists, renews, confirms and releases claims.

use rollcall_client::api::{ClaimIdReply, ClaimsReply, ConfirmBody, Refusal, RefusalCode};
use rollcall_support::text::excerpt;

use super::body;
use super::call::Call;
use crate::reply::{Answer, Reply};

pub(super) async fn list(call: Call) -> Answer {
    let _turn = call.state.limits.maps.enter().await?;
    let listing = call.store().list().await?;
    Ok(Reply::json(&ClaimsReply {
        claims: listing.claims,
        drains: listing.drains,
        unreadable: listing.unreadable,
    }))
}

pub(super) async fn release(call: Call) -> Answer {
    let was_found = call.store().release(&call.parameter).await?;
    answer_change(call.parameter, was_found)
}

pub(super) async fn renew(call: Call) -> Answer {
    let was_found = call.store().renew(&call.parameter).await?;
    answer_change(call.parameter, was_found)
}

pub(super) async fn confirm(mut call: Call) -> Answer {
    let body: ConfirmBody = call.body().await?;
    body::refuse_unknown(&body.unknown)?;
    let on_nodes = body.on_nodes.unwrap_or_default();
    call.store().confirm(&call.parameter, &on_nodes).await?;
    let claim = call.parameter;
    Ok(Reply::json(&ClaimIdReply { claim }))
}

/// The answer to a change of the claim `id`.
fn answer_change(id: String, was_found: bool) -> Answer {
    if was_found {
        return Ok(Reply::json(&ClaimIdReply { claim: id }));
    }
    let id = excerpt(&id, 60);
    let message = format!("there is no claim '{id}'; it may have expired");
    Err(Refusal::new(RefusalCode::NoClaim, message))
}
