//! The table with a row for each node.

use rollcall_client::overview::{CardState, Room, Word, why_cards_are_unlisted};
use rollcall_schemas::model::{LinkFigures, Node, NodeState};
use serde::Serialize;

use super::paging::{Row, SortKey};
use super::people_rows::{Occupant, has_occupant};
use super::survey::SurveyedNode;

pub(super) struct NodeRow<'a>(pub(super) SurveyedNode<'a>);

/// What the map and the table both show of a node.
#[derive(Serialize)]
pub(super) struct Condition<'a> {
    node: &'a str,
    state: NodeState,
    reason: Option<&'a str>,
    /// The kinds of its findings, but for one that repeats its state.
    faults: Vec<&'a str>,
    is_suspect: bool,
    room: Room,
}

#[derive(Serialize)]
pub(super) struct ShownNode<'a> {
    #[serde(flatten)]
    condition: Condition<'a>,
    /// The host name that the node reports, if that is another than its name.
    hostname: Option<&'a str>,
    /// For how long a node that is not up is known to have been in its state.
    state_age_s: Option<f64>,
    /// Whether the node has answered since the service started. If not, its state may be older.
    has_answered: bool,
    /// A drain hides that its node is down too.
    is_answering: bool,
    drains: Vec<Occupant<'a>>,
    cpu: Option<&'a str>,
    flops: Option<f64>,
    gpu_models: Vec<ModelCount<'a>>,
    /// Whether the node may have more cards, which it has failed to list.
    has_unlisted_gpus: bool,
    slurm_state: Option<&'a str>,
    /// The slower direction of the node's link.
    link_bytes_per_s: Option<f64>,
}

/// A node's cards of one model.
#[derive(Default, Serialize)]
struct ModelCount<'a> {
    model: Option<&'a str>,
    total: usize,
    free: usize,
    unknown: usize,
}

impl<'a> Condition<'a> {
    pub(super) fn of(entry: SurveyedNode<'a>) -> Self {
        let node = entry.node;
        let mut faults = Vec::new();
        for finding in &node.findings {
            let kind = finding.kind.as_str();
            if kind != node.state.as_str() && !faults.contains(&kind) {
                faults.push(kind);
            }
        }
        Self {
            node: entry.label,
            state: node.state,
            reason: node.reason.as_deref(),
            faults,
            is_suspect: node.suspicion().is_some(),
            room: Room::of(node),
        }
    }
}

impl<'a> Row for NodeRow<'a> {
    type Shown = ShownNode<'a>;

    const COLUMNS: &'static [&'static str] = &[
        "node", "state", "cores", "memory", "gpus", "speed", "link", "slurm", "cpu",
    ];

    fn has(&self, word: &Word) -> bool {
        word.describes(self.0.node) || word.is_text() && has_occupant(self.0, word)
    }

    fn sort_key(&self, column: &str) -> Option<SortKey<'_>> {
        let node = self.0.node;
        match column {
            "node" => Some(SortKey::Text(self.0.label)),
            "state" => Some(SortKey::Number(gravity(node).into())),
            "cores" => Some(SortKey::Number(Room::of(node).cores?.free)),
            "memory" => Some(SortKey::Number(Room::of(node).bytes?.free)),
            "gpus" => Some(SortKey::Number(Room::of(node).gpus?.free)),
            "speed" => flops(node).map(SortKey::Number),
            "link" => link_bytes_per_s(node).map(SortKey::Number),
            "slurm" => slurm_state(node).map(SortKey::Text),
            "cpu" => cpu_model(node).map(SortKey::Text),
            _ => None,
        }
    }

    fn show(&self) -> ShownNode<'a> {
        let entry = self.0;
        let node = entry.node;
        let mut findings = node.findings.iter();
        let of_state = findings.find(|finding| finding.kind == node.state.as_str());
        let since_unix_s = of_state.and_then(|finding| finding.since_unix_s);
        ShownNode {
            condition: Condition::of(entry),
            hostname: node.hostname.as_deref().filter(|name| *name != node.name),
            state_age_s: since_unix_s.map(|since| entry.age_s(since as f64)),
            has_answered: node.capability.is_some(),
            is_answering: node.age_ms.is_some(),
            drains: Occupant::drains_of(entry),
            cpu: cpu_model(node),
            flops: flops(node),
            gpu_models: count_by_model(node),
            has_unlisted_gpus: why_cards_are_unlisted(node).is_some(),
            slurm_state: slurm_state(node),
            link_bytes_per_s: link_bytes_per_s(node),
        }
    }
}

/// How bad a node's condition is. Among nodes in one state, findings make it worse.
fn gravity(node: &Node) -> u8 {
    let of_findings = u8::from(!node.findings.is_empty()) + u8::from(node.suspicion().is_some());
    node.state as u8 * 3 + of_findings
}

pub(super) fn cpu_model(node: &Node) -> Option<&str> {
    node.capability.as_ref()?.cpu.as_ref()?.model.as_deref()
}

fn flops(node: &Node) -> Option<f64> {
    node.capability.as_ref()?.benchmark("flops.node")
}

fn slurm_state(node: &Node) -> Option<&str> {
    node.slurm.as_ref()?.state.as_deref()
}

pub(super) fn link_bytes_per_s(node: &Node) -> Option<f64> {
    let link = LinkFigures::of(node.capability.as_ref()?)?;
    Some(link.send_bytes_per_s.min(link.receive_bytes_per_s))
}

fn count_by_model(node: &Node) -> Vec<ModelCount<'_>> {
    let mut counts: Vec<ModelCount<'_>> = Vec::new();
    for gpu in node.gpu_uses() {
        let model = gpu.card.model.as_deref();
        let known = counts.iter().position(|count| count.model == model);
        let index = known.unwrap_or(counts.len());
        if known.is_none() {
            counts.push(ModelCount {
                model,
                ..ModelCount::default()
            });
        }
        let count = &mut counts[index];
        count.total += 1;
        match CardState::of(node, gpu) {
            CardState::Free => count.free += 1,
            CardState::Unknown => count.unknown += 1,
            _ => {}
        }
    }
    counts
}
