//! Each node in a few figures, for a dashboard.

use std::collections::BTreeMap;

use rollcall_client::api::Parameter;
use rollcall_schemas::model::{Capability, Node, NodeState};
use serde::Serialize;

use super::call::Call;
use crate::reply::{Answer, Reply};

const BENCHMARKS: [&str; 4] = ["flops.core", "flops.node", "triad.core", "triad.node"];

#[derive(Serialize)]
struct SummaryReply<'a> {
    nodes: Vec<NodeSummary<'a>>,
}

/// One node. Free means free for a job: not claimed, and on a node that is up.
#[derive(Serialize)]
struct NodeSummary<'a> {
    name: &'a str,
    port: Option<u32>,
    state: NodeState,
    reason: Option<&'a str>,
    /// The CPU's model.
    model: Option<&'a str>,
    cores: Option<u32>,
    free_cores: Option<f64>,
    bytes: Option<u64>,
    free_bytes: Option<u64>,
    gpus: usize,
    free_gpus: Option<usize>,
    /// The model of the first GPU.
    gpu_model: Option<&'a str>,
    /// The results of those benchmarks that have run.
    speeds: BTreeMap<&'static str, f64>,
}

pub(super) async fn show(call: Call) -> Answer {
    let query = call.query(&[Parameter::Hosts])?;
    let engine = call.engine_for(query).await?;
    call.view(&engine, |cluster| {
        let nodes = cluster.nodes.iter().map(summarize).collect();
        Ok(Reply::json(&SummaryReply { nodes }))
    })
    .await
}

fn summarize(node: &Node) -> NodeSummary<'_> {
    let capability = node.capability.as_deref();
    let is_up = node.state == NodeState::Up;
    let (gpus, _) = node.gpu_counts();
    let (_, free_gpus) = node.known_gpus();
    let speeds = BENCHMARKS
        .into_iter()
        .filter_map(|name| Some((name, capability?.benchmark(name)?)))
        .collect();
    NodeSummary {
        name: &node.name,
        port: node.port,
        state: node.state,
        reason: node.reason.as_deref(),
        model: capability.and_then(|capability| capability.cpu.as_ref()?.model.as_deref()),
        cores: capability.and_then(Capability::usable_cores),
        free_cores: node.free_cores().filter(|_| is_up),
        bytes: capability.and_then(Capability::usable_bytes),
        free_bytes: node.free_bytes().filter(|_| is_up),
        gpus,
        free_gpus: free_gpus.filter(|_| is_up),
        gpu_model: capability.and_then(|capability| capability.gpus.first()?.model.as_deref()),
        speeds,
    }
}
