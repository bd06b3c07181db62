//! The nodes at one moment.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use rollcall_client::model::{self, NodeState};

use crate::boundary::{Status, Texts, free, give, text};
use crate::cluster::{Cluster, client};

/// Whether a node can be used.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum State {
    /// Fresh and ready: the only state that is mapped.
    RollcallUp = 0,
    /// It answers, but is not ready.
    RollcallUnready = 1,
    /// A person took it out.
    RollcallDrained = 2,
    /// Its last report is too old to trust.
    RollcallLate = 3,
    /// It refused, was silent, or does not speak the protocol.
    RollcallDown = 4,
    /// We could not ask, through a fault on our side.
    RollcallUnknown = 5,
}

/// One node. A number that is not known is -1. What is free is not claimed either.
#[repr(C)]
pub struct Node {
    /// The library's own.
    internal: *const c_void,
    /// The host as it was written, without scheme, user or port.
    name: *const c_char,
    state: State,
    /// Why it is not up.
    reason: *const c_char,
    cpu_model: *const c_char,
    /// The physical cores that jobs may use.
    usable_cores: i64,
    free_cores: f64,
    usable_bytes: i64,
    free_bytes: i64,
    gpus: i64,
    free_gpus: i64,
    /// All that is known of it, as in `rollcall status --format json`.
    json: *const c_char,
}

/// The nodes of a cluster at one moment. Give it back with rollcall_survey_free.
pub struct Survey {
    nodes: Vec<Node>,
    _pointed_to: (model::Cluster, Texts),
}

impl Node {
    /// It points into `node` and `texts`.
    pub fn of(node: &model::Node, texts: &mut Texts) -> Self {
        let number = |known: Option<u64>| {
            known
                .and_then(|number| number.try_into().ok())
                .unwrap_or(-1)
        };
        let capability = node.capability.as_deref();
        let (gpus, free_gpus) = node.known_gpus();
        Self {
            internal: std::ptr::from_ref(node).cast(),
            name: texts.keep(&node.name),
            state: match node.state {
                NodeState::Up => State::RollcallUp,
                NodeState::Unready => State::RollcallUnready,
                NodeState::Drained => State::RollcallDrained,
                NodeState::Late => State::RollcallLate,
                NodeState::Down => State::RollcallDown,
                _ => State::RollcallUnknown,
            },
            reason: texts.keep(node.reason.as_deref().unwrap_or_default()),
            cpu_model: texts.keep(
                capability
                    .and_then(|it| it.cpu.as_ref()?.model.as_deref())
                    .unwrap_or_default(),
            ),
            usable_cores: number(capability.and_then(|it| it.usable_cores()).map(u64::from)),
            free_cores: node.free_cores().unwrap_or(-1.0),
            usable_bytes: number(capability.and_then(|it| it.usable_bytes())),
            free_bytes: number(node.free_bytes()),
            gpus: number(gpus.map(|count| count as u64)),
            free_gpus: number(free_gpus.map(|count| count as u64)),
            json: texts.keep(&serde_json::to_string(node).unwrap_or_default()),
        }
    }
}

/// Asks every node. One that is down is no failure.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey(
    cluster: Option<&Cluster>,
    survey: Option<&mut MaybeUninit<Option<Box<Survey>>>>,
) -> Status {
    give(survey, || {
        let (view, mut texts) = (client(cluster)?.survey()?, Texts::default());
        let nodes = view
            .nodes
            .iter()
            .map(|node| Node::of(node, &mut texts))
            .collect();
        Ok(Survey {
            nodes,
            _pointed_to: (view, texts),
        })
    })
}

/// How many nodes it has.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey_count(survey: Option<&Survey>) -> usize {
    survey.map_or(0, |survey| survey.nodes.len())
}

/// Its nodes, in the order of the host list; NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey_node(survey: Option<&Survey>, index: usize) -> Option<&Node> {
    survey?.nodes.get(index)
}

/// Frees it, with its nodes.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey_free(survey: Option<Box<Survey>>) {
    free(survey);
}

/// A measured speed, such as "flops.core" in GFLOP/s or "triad.node" in GB/s; -1 if the node has none of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_node_speed(node: Option<&Node>, benchmark: *const c_char) -> f64 {
    // SAFETY: `internal` lasts as long as the node's survey or placement, and the header asks for a string.
    let (node, name) = unsafe {
        (
            node.and_then(|node| node.internal.cast::<model::Node>().as_ref()),
            text(benchmark, "").ok(),
        )
    };
    node.zip(name)
        .and_then(|(node, name)| node.capability.as_ref()?.benchmark(name))
        .unwrap_or(-1.0)
}
