//! The views of the nodes.

use std::collections::BTreeMap;

use hyper::StatusCode;
use rollcall_client::Client;
use rollcall_client::doctor::Doctor;
use rollcall_client::model::{Cluster, Node, NodeState};
use rollcall_schemas::Layout;
use rollcall_support::text::excerpt;
use serde::Serialize;
use serde_json::json;

use super::Answer;
use super::call::{Call, aside, hosts};
use crate::access::header;
use crate::reply::{Refusal, Reply, XML};

/// Gives the nodes to `render`, in its turn and on a thread.
pub(super) async fn view(
    call: &Call,
    client: Client,
    render: impl FnOnce(Cluster) -> Answer + Send + 'static,
) -> Answer {
    let _turn = call.shared.views.enter().await?;
    let cluster = client.survey().await?;
    aside(move || render(cluster)).await?
}

/// The client that the query asks for, and whether it asks for XML.
async fn read_query(call: &Call, keys: &[&str]) -> Result<(Client, bool), Refusal> {
    let (mut query, mut client) = (call.query(keys)?, call.shared.client.clone());
    for extra in query
        .get("with")
        .into_iter()
        .flat_map(|list| list.split(','))
        .filter(|extra| !extra.is_empty())
    {
        client = match extra {
            "mounts" => client.adjust(|options| options.mounts(true)),
            "clocks" => client.adjust(|options| options.clocks(true)),
            // A daemon tells its own machine more than it tells others.
            "processes" if call.peer.is_on_this_machine() || call.identity.is_some() => {
                client.adjust(|options| options.processes(true))
            }
            "processes" => {
                return Err(Refusal::new(
                    StatusCode::FORBIDDEN,
                    "withheld",
                    "from another machine, processes need a token",
                ));
            }
            _ => {
                return Err(Refusal::usage(
                    "with: expected some of processes, mounts and clocks",
                ));
            }
        };
    }
    if let Some(set) = query.remove("hosts") {
        let _turn = call.shared.views.enter().await?;
        client = client.only(aside(move || hosts("hosts", &set)).await??);
    }
    // A browser's list has XML too, after HTML.
    let prefers_xml = header(&call.head, "accept")
        .is_some_and(|list| list.starts_with("application/xml") || list.starts_with("text/xml"));
    match query.get("format").map(String::as_str) {
        Some("xml") => Ok((client, true)),
        Some("json") => Ok((client, false)),
        Some(_) => Err(Refusal::usage("format: expected json or xml")),
        None => Ok((client, prefers_xml)),
    }
}

fn xml(cluster: &Cluster) -> Reply {
    let mut bytes = Vec::new();
    cluster.write_xml(Layout::Compact, &mut bytes);
    Reply::new(XML, bytes)
}

pub(super) async fn all(call: Call) -> Answer {
    let (client, is_xml) = read_query(&call, &["format", "hosts", "with"]).await?;
    view(&call, client, move |cluster| {
        Ok(if is_xml {
            xml(&cluster)
        } else {
            Reply::json(&cluster)
        })
    })
    .await
}

pub(super) fn no_node(name: &str) -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        "no_node",
        format!("the service has no node '{}'", excerpt(name, 200)),
    )
}

pub(super) async fn one(call: Call) -> Answer {
    let ((client, is_xml), name) = (
        read_query(&call, &["format", "with"]).await?,
        call.parameter.clone(),
    );
    let host = format!("tcp://{name}")
        .parse()
        .map_err(|_| no_node(&name))?;
    let render = move |mut cluster: Cluster| {
        cluster.nodes.truncate(1);
        let node = cluster.nodes.first().ok_or_else(|| no_node(&name))?;
        Ok(if is_xml {
            xml(&cluster)
        } else {
            Reply::json(node)
        })
    };
    view(&call, client.only([host].into_iter().collect()), render).await
}

/// A node in a few figures. What is free is so for a job: not claimed, and on a node that is up.
#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    port: Option<u32>,
    state: NodeState,
    reason: Option<&'a str>,
    model: Option<&'a str>,
    cores: Option<u32>,
    free_cores: Option<f64>,
    bytes: Option<u64>,
    free_bytes: Option<u64>,
    gpus: usize,
    free_gpus: Option<usize>,
    gpu_model: Option<&'a str>,
    speeds: BTreeMap<&'static str, f64>,
}

fn row(node: &Node) -> Row<'_> {
    let (all, up, (gpus, free_gpus)) = (
        node.capability.as_deref(),
        Some(node).filter(|node| node.state == NodeState::Up),
        node.gpu_counts(),
    );
    let speeds = ["flops.core", "flops.node", "triad.core", "triad.node"]
        .into_iter()
        .filter_map(|name| Some((name, all?.benchmark(name)?)));
    Row {
        name: &node.name,
        port: node.port,
        state: node.state,
        reason: node.reason.as_deref(),
        model: all.and_then(|all| all.cpu.as_ref()?.model.as_deref()),
        cores: all.and_then(|all| all.usable_cores()),
        free_cores: up.and_then(Node::free_cores),
        bytes: all.and_then(|all| all.usable_bytes()),
        free_bytes: up.and_then(Node::free_bytes),
        gpus,
        free_gpus: up.map(|_| free_gpus),
        gpu_model: all.and_then(|all| all.gpus.first()?.model.as_deref()),
        speeds: speeds.collect(),
    }
}

pub(super) async fn summary(call: Call) -> Answer {
    let render = |cluster: Cluster| {
        Ok(Reply::json(&BTreeMap::from([(
            "nodes",
            cluster.nodes.iter().map(row).collect::<Vec<_>>(),
        )])))
    };
    view(&call, read_query(&call, &["hosts"]).await?.0, render).await
}

pub(super) async fn findings(call: Call) -> Answer {
    let client = read_query(&call, &["hosts"])
        .await?
        .0
        .adjust(|options| options.clocks(true));
    view(&call, client, |cluster| {
        Ok(Reply::json(&BTreeMap::from([(
            "findings",
            Doctor::default().examine(&cluster),
        )])))
    })
    .await
}

/// For Prometheus's HTTP service discovery. A node that is down stays, so that its `up` is 0.
pub(super) async fn targets(call: Call) -> Answer {
    let group = |node: &Node| {
        let (name, port) = (&node.name, node.port?);
        let own = node
            .capability
            .iter()
            .flat_map(|all| &all.labels)
            .filter_map(|label| {
                let key: String = label
                    .name
                    .as_ref()?
                    .chars()
                    .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
                    .collect();
                Some((format!("__meta_rollcall_label_{key}"), label.value.clone()?))
            });
        let ours = [
            ("node".into(), name.clone()),
            ("__meta_rollcall_state".into(), node.state.to_string()),
        ];
        let ours = ours
            .into_iter()
            .chain(node.tls.map(|_| ("__scheme__".into(), "https".into())));
        let target = if name.contains(':') {
            format!("[{name}]:{port}")
        } else {
            format!("{name}:{port}")
        };
        Some(json!({"targets": [target], "labels": own.chain(ours).collect::<BTreeMap<_, _>>()}))
    };
    let render = move |cluster: Cluster| {
        Ok(Reply::json(
            &cluster.nodes.iter().filter_map(group).collect::<Vec<_>>(),
        ))
    };
    view(&call, read_query(&call, &["hosts"]).await?.0, render).await
}
