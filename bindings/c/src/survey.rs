//! The nodes at one moment.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use rollcall_client::model::{self, Capability, NodeState};

use crate::boundary::{Status, StringArena, create, free, required_str};
use crate::cluster::{Cluster, client};

/// Whether a node can be used.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum State {
    /// The node's report is fresh, and says that it is ready. Only such a node is mapped.
    RollcallUp = 0,
    /// The node answers, but is not ready.
    RollcallUnready = 1,
    /// A person has taken the node out of use.
    RollcallDrained = 2,
    /// The node's last report is too old to trust.
    RollcallLate = 3,
    /// The node refused the connection, was silent, or does not speak the protocol.
    RollcallDown = 4,
    /// The node could not be asked, through a fault on this machine.
    RollcallUnknown = 5,
}

/// One node. A number that is not known is -1. What is claimed does not count as free.
#[repr(C)]
pub struct Node {
    /// This field is for the library alone.
    internal: *const c_void,
    /// The host as it was written, without scheme, user or port.
    name: *const c_char,
    state: State,
    /// Why the node is not up.
    reason: *const c_char,
    cpu_model: *const c_char,
    /// The physical cores that jobs may use.
    usable_cores: i64,
    free_cores: f64,
    usable_bytes: i64,
    free_bytes: i64,
    gpus: i64,
    free_gpus: i64,
    /// All that is known of the node, as in `rollcall status --format json`.
    json: *const c_char,
}

/// The nodes of a cluster at one moment. Give it back with rollcall_survey_free.
pub struct Survey {
    nodes: Vec<Node>,
    // The nodes point into these two.
    _cluster: model::Cluster,
    _strings: StringArena,
}

impl From<NodeState> for State {
    fn from(state: NodeState) -> Self {
        match state {
            NodeState::Up => Self::RollcallUp,
            NodeState::Unready => Self::RollcallUnready,
            NodeState::Drained => Self::RollcallDrained,
            NodeState::Late => Self::RollcallLate,
            NodeState::Down => Self::RollcallDown,
            _ => Self::RollcallUnknown,
        }
    }
}

impl Node {
    /// The result points into `node` and `strings`, which must outlast it.
    pub fn new(node: &model::Node, strings: &mut StringArena) -> Self {
        let capability = node.capability.as_deref();
        let cpu_model = capability.and_then(|capability| capability.cpu.as_ref()?.model.as_deref());
        let (gpus, free_gpus) = node.known_gpus();
        Self {
            internal: std::ptr::from_ref(node).cast(),
            name: strings.keep(&node.name),
            state: node.state.into(),
            reason: strings.keep(node.reason.as_deref().unwrap_or_default()),
            cpu_model: strings.keep(cpu_model.unwrap_or_default()),
            usable_cores: or_minus_one(capability.and_then(Capability::usable_cores)),
            free_cores: node.free_cores().unwrap_or(-1.0),
            usable_bytes: or_minus_one(capability.and_then(Capability::usable_bytes)),
            free_bytes: or_minus_one(node.free_bytes()),
            gpus: or_minus_one(gpus),
            free_gpus: or_minus_one(free_gpus),
            json: strings.keep(&serde_json::to_string(node).unwrap_or_default()),
        }
    }

    fn benchmark(&self, name: &str) -> Option<f64> {
        // SAFETY: `internal` points into the survey or placement that also owns this struct.
        let node = unsafe { self.internal.cast::<model::Node>().as_ref() }?;
        node.capability.as_ref()?.benchmark(name)
    }
}

/// The number as C sees it, where -1 means unknown.
fn or_minus_one(number: Option<impl TryInto<i64>>) -> i64 {
    number
        .and_then(|number| number.try_into().ok())
        .unwrap_or(-1)
}

/// Asks every node. A node that is down is listed as such, and does not make the call fail.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey(
    cluster: Option<&Cluster>,
    survey: Option<&mut MaybeUninit<Option<Box<Survey>>>>,
) -> Status {
    create(survey, || {
        let cluster = client(cluster)?.survey()?;
        let mut strings = StringArena::default();
        let nodes = cluster
            .nodes
            .iter()
            .map(|node| Node::new(node, &mut strings))
            .collect();
        Ok(Survey {
            nodes,
            _cluster: cluster,
            _strings: strings,
        })
    })
}

/// How many nodes the survey has.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey_count(survey: Option<&Survey>) -> usize {
    survey.map_or(0, |survey| survey.nodes.len())
}

/// The node at `index`, from 0 in the order of the host list, or NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey_node(survey: Option<&Survey>, index: usize) -> Option<&Node> {
    survey?.nodes.get(index)
}

/// Frees the survey, with its nodes.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_survey_free(survey: Option<Box<Survey>>) {
    free(survey);
}

/// A measured speed, such as "flops.core" in GFLOP/s or "triad.node" in GB/s. It is -1 if the node
/// has no benchmark of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_node_speed(node: Option<&Node>, benchmark: *const c_char) -> f64 {
    // SAFETY: the header asks for a string.
    let name = unsafe { required_str(benchmark, "the benchmark") };
    match (node, name) {
        (Some(node), Ok(name)) => node.benchmark(name).unwrap_or(-1.0),
        _ => -1.0,
    }
}
