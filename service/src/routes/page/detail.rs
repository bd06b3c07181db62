//! Answers with all that the dialog of one node shows, but for its people.

use rollcall_schemas::model::{Capability, LinkFigures, Node};
use serde::Serialize;

use super::card_rows::{CardRow, ShownCard};
use super::node_rows::{NodeRow, ShownNode, cpu_model};
use super::overview::SharedFinding;
use super::paging::Row;
use super::parameters::Parameters;
use super::survey::{Processes, Survey};
use crate::reply::{Answer, Reply};
use crate::routes::call::Call;

const BENCHMARKS: [&str; 4] = ["flops.core", "flops.node", "triad.core", "triad.node"];

#[derive(Serialize)]
struct Detail<'a> {
    summary: ShownNode<'a>,
    findings: Vec<SharedFinding<'a>>,
    cards: Vec<ShownCard<'a>>,
    link: Option<Link>,
    speeds: Vec<Speed>,
    /// How many other nodes have its CPU, measured or not.
    nodes_with_same_cpu: usize,
    /// The node as `/v1/nodes` has it.
    report: &'a Node,
}

/// What `rollcall links` has measured.
#[derive(Serialize)]
struct Link {
    send_bytes_per_s: f64,
    receive_bytes_per_s: f64,
    latency_us: f64,
    loss: f64,
    mtu: u32,
    age_s: Option<f64>,
}

/// One benchmark's result on the node, and on the nodes that it can be compared with.
#[derive(Serialize)]
struct Speed {
    benchmark: &'static str,
    own: f64,
    /// In rising order.
    peers: Vec<f64>,
}

pub(super) async fn show(call: Call) -> Answer {
    let label = Parameters::of(&call).require("node")?.to_owned();
    Survey::render(&call, Processes::Unwanted, move |survey| {
        let entry = survey.find(&label)?;
        let node = entry.node;
        let findings = survey.findings.on(node).into_iter();
        let same_cpu = with_same_cpu(node, &survey.cluster.nodes);
        let speeds = BENCHMARKS.into_iter();
        Ok(Reply::json(&Detail {
            summary: NodeRow(entry).show(),
            findings: findings
                .map(|finding| SharedFinding::new(finding, &[entry]))
                .collect(),
            cards: CardRow::all_of(entry).map(|row| row.show()).collect(),
            link: node.capability.as_deref().and_then(link),
            speeds: speeds
                .filter_map(|benchmark| speed(benchmark, node, &same_cpu))
                .collect(),
            nodes_with_same_cpu: same_cpu.len(),
            report: node,
        }))
    })
    .await
}

/// The capabilities of the other nodes that have the CPU of `node`.
fn with_same_cpu<'a>(node: &Node, all: &'a [Node]) -> Vec<&'a Capability> {
    let model = cpu_model(node);
    let others = all.iter().filter(|other| !std::ptr::eq(*other, node));
    others
        .filter(|other| model.is_some() && cpu_model(other) == model)
        .filter_map(|other| other.capability.as_deref())
        .collect()
}

/// One core is compared with any core of its CPU, but all cores only with as many.
fn speed(benchmark: &'static str, node: &Node, same_cpu: &[&Capability]) -> Option<Speed> {
    let capability = node.capability.as_deref()?;
    let own = capability.benchmark(benchmark)?;
    let is_of_one_core = benchmark.ends_with(".core");

    let mut peers = Vec::new();
    for peer in same_cpu {
        if is_of_one_core || peer.usable_cores() == capability.usable_cores() {
            peers.extend(peer.benchmark(benchmark));
        }
    }
    peers.sort_by(f64::total_cmp);
    Some(Speed {
        benchmark,
        own,
        peers,
    })
}

fn link(capability: &Capability) -> Option<Link> {
    let figures = LinkFigures::of(capability)?;
    Some(Link {
        send_bytes_per_s: figures.send_bytes_per_s,
        receive_bytes_per_s: figures.receive_bytes_per_s,
        latency_us: figures.latency_us,
        loss: figures.loss,
        mtu: figures.mtu,
        age_s: LinkFigures::age_s(capability),
    })
}
