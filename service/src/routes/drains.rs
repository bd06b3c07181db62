//! Lists drains, drains nodes, and resumes them.

use hyper::StatusCode;
use rollcall_client::api::{
    DrainBody, DrainsReply, JsonObject, NodeNamesReply, Refusal, ResumeBody,
};
use rollcall_schemas::model::Node;

use super::call::Call;
use super::{body, node_set};
use crate::reply::{Answer, Reply};

/// The hosts that a body names.
struct Named {
    /// The hosts that are nodes of the service.
    nodes: Vec<Node>,
    /// The names of the others.
    unlisted: Vec<String>,
}

pub(super) async fn list(call: Call) -> Answer {
    let _turn = call.state.limits.maps.enter().await?;
    let listing = call.store().list().await?;
    Ok(Reply::json(&DrainsReply {
        drains: listing.drains,
        unreadable: listing.unreadable,
    }))
}

pub(super) async fn drain(mut call: Call) -> Answer {
    let body: DrainBody = call.body().await?;
    let reason = body.reason.unwrap_or_default();
    if reason.trim().is_empty() {
        return Err(Refusal::usage("reason: say why, for those who wonder"));
    }

    let _turn = call.state.limits.changes.enter().await?;
    let named = find_nodes(&call, body.hosts, &body.unknown).await?;
    // A mistyped name must not pass for drained.
    if let Some(name) = named.unlisted.first() {
        return Err(node_set::no_node(name));
    }
    call.store().drain(&named.nodes, &reason).await?;

    let nodes = named.nodes.into_iter().map(|node| node.name).collect();
    Ok(Reply::json(&NodeNamesReply { nodes }).with_status(StatusCode::CREATED))
}

pub(super) async fn resume(mut call: Call) -> Answer {
    let body: ResumeBody = call.body().await?;
    let _turn = call.state.limits.changes.enter().await?;
    let mut named = find_nodes(&call, body.hosts, &body.unknown).await?;
    // A node may have left the host list since it was drained.
    for name in named.unlisted {
        named.nodes.push(Node::with(|node| node.name = name));
    }
    let nodes = call.store().resume(&named.nodes).await?;
    Ok(Reply::json(&NodeNamesReply { nodes }))
}

/// Checks the rest of a body, and looks up its node set.
async fn find_nodes(
    call: &Call,
    set: Option<String>,
    unknown_keys: &JsonObject,
) -> Result<Named, Refusal> {
    let Some(hosts) = node_set::parse_optional("hosts", set).await? else {
        return Err(Refusal::usage("hosts: a node set is needed"));
    };
    body::refuse_unknown(unknown_keys)?;

    let mut engine = call.state.engine.clone();
    engine.inventory.select(hosts.clone());
    let surveying = engine.survey_on_thread(call.caller(None), |cluster| cluster.nodes);
    let nodes = surveying.await?;
    let unlisted = hosts
        .missing_from(&nodes)
        .map(|host| host.name().to_owned())
        .collect();
    Ok(Named { nodes, unlisted })
}
