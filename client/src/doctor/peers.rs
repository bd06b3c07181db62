//! Sorts nodes into classes of like hardware.
//!
//! Nodes with one model of processor may differ by design, or because something is missing. A shape that many
//! nodes have is taken for a design. A node with a rare one is put with the design nearest to it.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Capability, Cluster, Node};

/// Memory within this of each other is the same memory.
const MEMORY_TOLERANCE: f64 = 0.02;

/// What a node is built from. Each part may be unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub(super) cores: Option<u64>,
    pub(super) gpus: Option<u64>,
    pub(super) memory_bytes: Option<u64>,
}

pub(super) struct Class<'a> {
    /// What its nodes should have, and how many do. `None` if no two nodes agree.
    pub(super) design: Option<(Shape, usize)>,
    pub(super) nodes: Vec<(&'a Node, &'a Capability)>,
}

impl Shape {
    pub(super) fn of(capability: &Capability) -> Self {
        let is_unknown =
            capability.gpus.is_empty() && capability.unavailable.iter().any(|gap| gap.is_of_gpus());
        Self {
            cores: capability
                .cpu
                .as_ref()
                .and_then(|cpu| cpu.cores)
                .map(u64::from),
            gpus: (!is_unknown).then_some(capability.gpus.len() as u64),
            memory_bytes: capability
                .memory
                .as_ref()
                .and_then(|memory| memory.total_bytes),
        }
    }

    pub(super) fn has_less_memory_than(&self, other: &Self) -> bool {
        self.memory_bytes
            .zip(other.memory_bytes)
            .is_some_and(|(own, other)| (own as f64) < other as f64 * (1.0 - MEMORY_TOLERANCE))
    }

    fn distance(&self, other: &Self) -> f64 {
        let apart = |a: Option<u64>, b: Option<u64>| {
            a.zip(b)
                .map_or(0.0, |(a, b)| a.abs_diff(b) as f64 / a.max(b).max(1) as f64)
        };
        apart(self.cores, other.cores)
            + apart(self.gpus, other.gpus)
            + apart(self.memory_bytes, other.memory_bytes)
    }

    /// Whether it has all but a part or two of the other. Three quarters of the memory is a common design.
    fn is_nearly(&self, other: &Self) -> bool {
        let has = |own: Option<u64>, full: Option<u64>, share: f64| {
            own.zip(full)
                .is_none_or(|(own, full)| own as f64 >= full as f64 * share)
        };
        has(self.cores, other.cores, 0.8)
            && has(self.memory_bytes, other.memory_bytes, 0.8)
            && has(self.gpus, other.gpus, 0.75)
    }

    fn lacks_something_of(&self, other: &Self) -> bool {
        self.cores < other.cores || self.gpus < other.gpus || self.has_less_memory_than(other)
    }
}

/// The classes of each model of processor.
pub(super) fn classes(cluster: &Cluster) -> Vec<Vec<Class<'_>>> {
    let mut models = BTreeMap::<_, Vec<_>>::new();
    for (node, capability) in cluster
        .nodes
        .iter()
        .filter_map(|node| Some((node, node.capability.as_deref()?)))
    {
        let cpu = capability.cpu.as_ref();
        let model = cpu.and_then(|cpu| cpu.model.as_deref());
        // Many ARM kernels name no model.
        let signs = cpu.filter(|_| model.is_none()).map(|cpu| {
            (
                &cpu.arch,
                cpu.l2_bytes,
                cpu.flags.as_ref().map(ToString::to_string),
            )
        });
        models
            .entry((model, signs))
            .or_default()
            .push((node, capability));
    }
    models.into_values().map(of_one_model).collect()
}

fn of_one_model<'a>(mut nodes: Vec<(&'a Node, &'a Capability)>) -> Vec<Class<'a>> {
    nodes.sort_by_key(|(_, capability)| Shape::of(capability));
    let is_same =
        |a: Shape, b: Shape| (a.cores, a.gpus) == (b.cores, b.gpus) && !a.has_less_memory_than(&b);
    let mut shapes: Vec<_> = nodes
        .chunk_by(|a, b| is_same(Shape::of(a.1), Shape::of(b.1)))
        .map(|same| (Shape::of(same[same.len() / 2].1), same))
        .collect();
    // Of equally common shapes, the fuller comes first.
    shapes.sort_by_key(|(shape, same)| std::cmp::Reverse((same.len(), *shape)));
    let (commonest, mut classes) = (shapes[0].0, Vec::<Class<'a>>::new());
    for (shape, same) in shapes {
        let count = same.len();
        let is_design = match classes.is_empty() {
            true => count >= 2,
            false if shape.gpus.is_none() || count < 2 => false,
            false if !shape.lacks_something_of(&commonest) => true,
            // Several nodes can lose the same DIMM or card.
            false if shape.is_nearly(&commonest) => count * 3 >= nodes.len(),
            false => count >= 16 || count * 5 >= nodes.len(),
        };
        let distance = |class: &Class<'_>| {
            class
                .design
                .map_or(f64::MAX, |(design, _)| design.distance(&shape))
        };
        let nearest = classes
            .iter_mut()
            .filter(|class| class.design.is_some())
            .min_by(|a, b| distance(a).total_cmp(&distance(b)));
        match nearest.filter(|_| !is_design) {
            Some(class) => class.nodes.extend(same),
            None => classes.push(Class {
                design: is_design.then_some((shape, count)),
                nodes: same.into(),
            }),
        }
    }
    classes
}
