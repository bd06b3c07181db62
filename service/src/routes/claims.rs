//! Lists and ends claims; drains and resumes nodes.

use hyper::StatusCode;
use rollcall_client::model::Node;
use rollcall_support::text::excerpt;
use serde_json::json;

use super::Answer;
use super::call::{Call, Fields};
use super::nodes::no_node;
use crate::reply::{Refusal, Reply};

pub(super) async fn list(call: Call) -> Answer {
    let _turn = call.shared.maps.enter().await?;
    let listing = call.client().claims().list().await?;
    Ok(Reply::json(
        &json!({"claims": listing.claims, "drains": listing.drains}),
    ))
}

pub(super) async fn drains(call: Call) -> Answer {
    let _turn = call.shared.maps.enter().await?;
    Ok(Reply::json(
        &json!({"drains": call.client().claims().list().await?.drains}),
    ))
}

fn changed(id: &str, is_there: bool) -> Answer {
    let message = format!(
        "there is no claim '{}'; it may have expired",
        excerpt(id, 60)
    );
    if is_there {
        Ok(Reply::json(&json!({"claim": id})))
    } else {
        Err(Refusal::new(StatusCode::NOT_FOUND, "no_claim", message))
    }
}

pub(super) async fn release(call: Call) -> Answer {
    changed(
        &call.parameter,
        call.client().claims().release(&call.parameter).await?,
    )
}

pub(super) async fn renew(call: Call) -> Answer {
    changed(
        &call.parameter,
        call.client().claims().renew(&call.parameter).await?,
    )
}

/// The service's nodes that the body names, and the names that are none of them.
async fn named(call: &Call, mut fields: Fields) -> Result<(Vec<Node>, Vec<String>), Refusal> {
    let hosts = fields
        .hosts("hosts")
        .await?
        .ok_or_else(|| Refusal::usage("hosts: a node set is needed"))?;
    fields.finish()?;
    let nodes = call.client().only(hosts.clone()).survey().await?.nodes;
    let missing = hosts
        .missing_from(&nodes)
        .map(|host| host.name().into())
        .collect();
    Ok((nodes, missing))
}

pub(super) async fn drain(mut call: Call) -> Answer {
    let mut fields = call.fields().await?;
    let reason = fields
        .take::<String>("reason")?
        .filter(|reason| !reason.trim().is_empty());
    let reason = reason.ok_or_else(|| Refusal::usage("reason: say why, for those who wonder"))?;
    let _turn = call.shared.changes.enter().await?;
    let (nodes, missing) = named(&call, fields).await?;
    // A mistyped name must not pass for drained.
    missing.first().map_or(Ok(()), |name| Err(no_node(name)))?;
    call.client().claims().drain(&nodes, &reason).await?;
    Ok(
        Reply::json(&json!({"nodes": nodes.iter().map(|node| &node.name).collect::<Vec<_>>()}))
            .with_status(StatusCode::CREATED),
    )
}

pub(super) async fn resume(mut call: Call) -> Answer {
    let fields = call.fields().await?;
    let _turn = call.shared.changes.enter().await?;
    let (mut nodes, missing) = named(&call, fields).await?;
    // A node may have left the host list since it was drained.
    nodes.extend(
        missing
            .into_iter()
            .map(|name| Node::with(|node| node.name = name)),
    );
    Ok(Reply::json(
        &json!({"nodes": call.client().claims().resume(&nodes).await?}),
    ))
}
