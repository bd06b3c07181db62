//! Shows all that is known of the nodes, and what the doctor makes of it.

use std::sync::Arc;

use hyper::header::ACCEPT;
use rollcall_client::api::{Extra, Parameter, Query, ViewFormat};
use rollcall_client::doctor::Finding;
use rollcall_client::{Host, HostList};
use rollcall_schemas::Layout;
use rollcall_schemas::model::Cluster;
use serde::Serialize;

use super::call::Call;
use super::node_set::no_node;
use crate::access::header;
use crate::reply::{Answer, Reply, XML};

#[derive(Serialize)]
struct FindingsReply {
    findings: Vec<Finding>,
}

pub(super) async fn all(call: Call) -> Answer {
    let query = call.query(&[Parameter::Format, Parameter::Hosts, Parameter::With])?;
    let format = wanted_format(&call, &query);
    let engine = call.engine_for(query).await?;
    call.view(&engine, move |cluster| match format {
        ViewFormat::Json => Ok(Reply::json(&cluster)),
        ViewFormat::Xml => Ok(xml_reply(&cluster)),
    })
    .await
}

pub(super) async fn one(call: Call) -> Answer {
    let query = call.query(&[Parameter::Format, Parameter::With])?;
    let format = wanted_format(&call, &query);
    let mut engine = call.engine_for(query).await?;

    let name = call.parameter.clone();
    let Ok(host) = format!("tcp://{name}").parse::<Host>() else {
        return Err(no_node(&name));
    };
    engine.inventory.select(HostList::from_iter([host]));

    call.view(&engine, move |mut cluster| {
        // A name without a port matches every daemon on that host.
        cluster.nodes.truncate(1);
        let node = cluster.nodes.first().ok_or_else(|| no_node(&name))?;
        match format {
            ViewFormat::Json => Ok(Reply::json(node)),
            ViewFormat::Xml => Ok(xml_reply(&cluster)),
        }
    })
    .await
}

pub(super) async fn findings(call: Call) -> Answer {
    let mut query = call.query(&[Parameter::Hosts])?;
    query.with.push(Extra::Clocks);
    let engine = call.engine_for(query).await?;
    let state = Arc::clone(&call.state);
    call.view(&engine, move |cluster| {
        let found = state.settings.doctor.examine(&cluster);
        let findings = state.engine.inventory.findings.date(&cluster, found);
        Ok(Reply::json(&FindingsReply { findings }))
    })
    .await
}

/// The format that the query names, or else the one that the `Accept` header prefers.
fn wanted_format(call: &Call, query: &Query) -> ViewFormat {
    if let Some(format) = query.format {
        return format;
    }
    // Only the first type counts, since a browser lists XML too, after HTML.
    let accepted = header(&call.head, ACCEPT).unwrap_or_default();
    if accepted.starts_with("application/xml") || accepted.starts_with("text/xml") {
        ViewFormat::Xml
    } else {
        ViewFormat::Json
    }
}

fn xml_reply(cluster: &Cluster) -> Reply {
    let mut bytes = Vec::new();
    cluster.write_xml(Layout::Compact, &mut bytes);
    Reply::new(XML, bytes)
}
