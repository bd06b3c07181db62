//! Sorts nodes into classes of like hardware.
//!
//! Nodes with one model of processor may differ by design, or because a part is missing. A shape
//! that many nodes have is taken for a design. A node with a rare shape joins the class of the
//! nearest design, and is compared with that.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rollcall_schemas::model::{Capability, Cluster, Node, Unavailable};

/// Amounts of memory within this share of each other count as the same.
const MEMORY_TOLERANCE: f64 = 0.02;

/// What a node is built from. Each part may be unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub(super) cores: Option<u64>,
    pub(super) gpus: Option<u64>,
    pub(super) memory_bytes: Option<u64>,
}

/// A node that has told its capability.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) node: &'a Node,
    pub(super) capability: &'a Capability,
    pub(super) shape: Shape,
}

/// The shape that the nodes of a class should have.
#[derive(Clone, Copy)]
pub(super) struct Design {
    pub(super) shape: Shape,
    /// How many nodes have that shape.
    pub(super) count: usize,
}

/// Nodes that are compared with each other.
pub(super) struct Class<'a> {
    /// `None` if no two nodes with this processor have the same shape.
    pub(super) design: Option<Design>,
    pub(super) members: Vec<Member<'a>>,
}

/// What tells one model of processor from another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Processor<'a> {
    Unknown,
    /// Many ARM kernels name no model.
    Unnamed {
        arch: Option<&'a str>,
        l2_bytes: Option<u64>,
        flags: Option<String>,
    },
    Named(&'a str),
}

/// For each model of processor, the classes of the nodes that have it.
pub(super) fn classes_by_processor(cluster: &Cluster) -> Vec<Vec<Class<'_>>> {
    let mut by_processor = BTreeMap::<Processor<'_>, Vec<Member<'_>>>::new();
    for node in &cluster.nodes {
        let Some(capability) = node.capability.as_deref() else {
            continue;
        };
        let members = by_processor.entry(Processor::of(capability)).or_default();
        members.push(Member {
            node,
            capability,
            shape: Shape::of(capability),
        });
    }
    by_processor.into_values().map(classify).collect()
}

/// Divides the nodes with one model of processor. There must be at least one.
fn classify(mut members: Vec<Member<'_>>) -> Vec<Class<'_>> {
    members.sort_by_key(|member| member.shape);
    let mut groups: Vec<_> = members
        .chunk_by(|smaller, larger| smaller.shape.is_same_as_larger(&larger.shape))
        .collect();
    // The commonest shape comes first. Of equally common shapes, the fuller one does.
    groups.sort_by_key(|group| Reverse((group.len(), typical_shape(group))));
    let commonest = typical_shape(groups[0]);

    let mut classes = Vec::new();
    for group in groups {
        let candidate = Design {
            shape: typical_shape(group),
            count: group.len(),
        };
        let is_design = if classes.is_empty() {
            candidate.count >= 2
        } else {
            is_further_design(candidate, commonest, members.len())
        };

        if !is_design && let Some(class) = nearest_class(&mut classes, candidate.shape) {
            class.members.extend(group);
        } else {
            classes.push(Class {
                design: is_design.then_some(candidate),
                members: group.to_vec(),
            });
        }
    }
    classes
}

fn typical_shape(sorted_group: &[Member<'_>]) -> Shape {
    sorted_group[sorted_group.len() / 2].shape
}

/// Whether a shape other than the commonest is a design too, among `total` nodes.
fn is_further_design(candidate: Design, commonest: Shape, total: usize) -> bool {
    let Design { shape, count } = candidate;
    if count < 2 || shape.gpus.is_none() {
        false
    } else if !shape.lacks_something_of(&commonest) {
        true
    } else if shape.has_most_of(&commonest) {
        // Several nodes can lose the same DIMM or card, so it takes many to make this a design.
        count * 3 >= total
    } else {
        count >= 16 || count * 5 >= total
    }
}

/// The class whose design is most like `shape`.
fn nearest_class<'c, 'a>(classes: &'c mut [Class<'a>], shape: Shape) -> Option<&'c mut Class<'a>> {
    let (_distance, nearest) = classes
        .iter_mut()
        .filter_map(|class| Some((class.design?.shape.distance_to(&shape), class)))
        .min_by(|(a, _), (b, _)| a.total_cmp(b))?;
    Some(nearest)
}

impl<'a> Processor<'a> {
    fn of(capability: &'a Capability) -> Self {
        let Some(cpu) = &capability.cpu else {
            return Self::Unknown;
        };
        match &cpu.model {
            Some(model) => Self::Named(model),
            None => Self::Unnamed {
                arch: cpu.arch.as_deref(),
                l2_bytes: cpu.l2_bytes,
                flags: cpu.flags.as_ref().map(ToString::to_string),
            },
        }
    }
}

impl Shape {
    fn of(capability: &Capability) -> Self {
        let cores = capability.cpu.as_ref().and_then(|cpu| cpu.cores);
        let memory = capability.memory.as_ref();
        let are_gpus_known = !capability.gpus.is_empty()
            || !capability.unavailable.iter().any(Unavailable::is_of_gpus);
        Self {
            cores: cores.map(u64::from),
            gpus: are_gpus_known.then_some(capability.gpus.len() as u64),
            memory_bytes: memory.and_then(|memory| memory.total_bytes),
        }
    }

    pub(super) fn has_less_memory_than(&self, other: &Self) -> bool {
        !has_share(
            self.memory_bytes,
            other.memory_bytes,
            1.0 - MEMORY_TOLERANCE,
        )
    }

    /// Whether `larger`, which sorts after this shape, differs only by a little memory.
    fn is_same_as_larger(&self, larger: &Self) -> bool {
        self.cores == larger.cores && self.gpus == larger.gpus && !self.has_less_memory_than(larger)
    }

    fn lacks_something_of(&self, other: &Self) -> bool {
        self.cores < other.cores || self.gpus < other.gpus || self.has_less_memory_than(other)
    }

    /// Whether this shape lacks only a part or two of the other. Three quarters of the memory does
    /// not count as that, because it is a common design.
    fn has_most_of(&self, other: &Self) -> bool {
        has_share(self.cores, other.cores, 0.8)
            && has_share(self.memory_bytes, other.memory_bytes, 0.8)
            && has_share(self.gpus, other.gpus, 0.75)
    }

    fn distance_to(&self, other: &Self) -> f64 {
        relative_difference(self.cores, other.cores)
            + relative_difference(self.gpus, other.gpus)
            + relative_difference(self.memory_bytes, other.memory_bytes)
    }
}

/// Whether `own` is at least `share` of `full`. That is assumed if either is unknown.
fn has_share(own: Option<u64>, full: Option<u64>, share: f64) -> bool {
    match (own, full) {
        (Some(own), Some(full)) => own as f64 >= full as f64 * share,
        _ => true,
    }
}

/// From 0 for equal or unknown amounts, to 1 if one of them is nothing.
fn relative_difference(a: Option<u64>, b: Option<u64>) -> f64 {
    match (a, b) {
        (Some(a), Some(b)) => a.abs_diff(b) as f64 / a.max(b).max(1) as f64,
        _ => 0.0,
    }
}
