//! A node that a live source shares with the views that are taken of it.
//!
//! Nodes lie scattered in memory, so merely to read each of 100,000 takes longer than a map should.
//! The few facts that a usual map needs are therefore worked out when a node reports, and kept
//! beside the pointer to it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::model::{Cluster, Node};

/// What a node offers to a job that asks only for cores and memory, and whether it has GPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Weight {
    /// The cores that a job can get. It is 0 if the node takes no job, whatever the cause.
    pub free_cores: u32,
    /// The most ranks that the host list allows.
    pub slot_limit: u32,
    /// The memory that a job can get. It is 0 if that is unknown.
    pub free_bytes: u64,
    /// The measured speed of one core.
    pub core_speed: Option<f64>,
    /// Whether the node lists any GPU, whether or not a job can get it.
    pub has_gpus: bool,
}

/// Works out a node's weight. A node that has none is copied and looked at in full by every map.
pub type Weigh = fn(&Node) -> Option<Weight>;

/// Gives no node a weight.
pub const UNWEIGHED: Weigh = |_| None;

/// A node, with what is known of it without reading it. A clone shares the node.
#[derive(Debug, Clone)]
pub struct SharedNode {
    node: Arc<Node>,
    weight: Option<Weight>,
    /// The keys of the node's listed name and of its host name.
    name_keys: [NameKey; 2],
    machine_key: Option<MachineKey>,
    has_capability: bool,
    /// The time that a copy adds to the node's `age_ms`.
    added_age_ms: u64,
    /// The `place` that a copy gets.
    place: Option<u32>,
}

impl SharedNode {
    /// Shares `node`.
    pub fn new(node: Node, weigh: Weigh) -> Self {
        let mut shared = Self {
            place: node.place,
            node: Arc::new(node),
            weight: None,
            name_keys: Default::default(),
            machine_key: None,
            has_capability: false,
            added_age_ms: 0,
        };
        shared.note_facts(weigh);
        shared
    }

    /// Changes the node. Those who share it keep it as it was.
    pub fn change<T>(&mut self, weigh: Weigh, change: impl FnOnce(&mut Node) -> T) -> T {
        let outcome = change(Arc::make_mut(&mut self.node));
        self.note_facts(weigh);
        outcome
    }

    fn note_facts(&mut self, weigh: Weigh) {
        let node = &*self.node;
        let hostname = node.hostname.as_deref().unwrap_or(&node.name);
        self.weight = weigh(node);
        self.name_keys = [NameKey::of(&node.name), NameKey::of(hostname)];
        self.machine_key = node.machine().map(MachineKey::of);
        self.has_capability = node.capability.is_some();
    }

    /// Makes copies of the node older by this much.
    pub fn add_age(&mut self, milliseconds: u64) {
        self.added_age_ms = self.added_age_ms.saturating_add(milliseconds);
    }

    /// Gives copies of the node this place in the host list.
    pub fn set_place(&mut self, place: u32) {
        self.place = Some(place);
    }

    /// The node as its source keeps it. Its `age_ms` and `place` are right only in a
    /// [`SharedNode::copy`].
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// A node of the caller's own.
    pub fn copy(&self) -> Node {
        let mut node = Node::clone(&self.node);
        node.place = self.place;
        if let Some(age_ms) = &mut node.age_ms {
            *age_ms = age_ms.saturating_add(self.added_age_ms);
        }
        node
    }

    /// What the source's [`Weigh`] gave when the node last changed.
    pub fn weight(&self) -> Option<&Weight> {
        self.weight.as_ref()
    }

    /// Whether the node has ever told what it can do.
    pub fn has_capability(&self) -> bool {
        self.has_capability
    }

    /// The key of [`Node::machine`].
    pub fn machine_key(&self) -> Option<MachineKey> {
        self.machine_key
    }

    /// False if neither the node's listed name nor its host name is among `names`, in any letter
    /// case. It is true for some other nodes too, by chance.
    pub fn may_be_among(&self, names: &NameSieve) -> bool {
        self.name_keys.iter().any(|key| names.has(*key))
    }
}

/// Copies of all `nodes`, with each machine listed once.
pub fn copy_all(nodes: &[SharedNode]) -> Cluster {
    let copies = nodes.iter().map(SharedNode::copy);
    // `Cluster::new` merges the entries that lead to one machine. That is costly, and the keys show
    // cheaply that there are usually none.
    if may_have_a_machine_twice(nodes) {
        Cluster::new(copies)
    } else {
        Cluster::with(|cluster| cluster.nodes = copies.collect())
    }
}

/// False if no two of `nodes` lead to one machine.
pub fn may_have_a_machine_twice(nodes: &[SharedNode]) -> bool {
    let mut keys: Vec<MachineKey> = nodes.iter().filter_map(SharedNode::machine_key).collect();
    keys.sort_unstable();
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

/// A number that is the same for two entries that lead to one machine, and for others only by chance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MachineKey(u64);

impl MachineKey {
    /// The key of a boot id and a host name.
    pub fn of(machine: (&str, &str)) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(machine))
    }
}

/// A number that is the same for a name in any letter case, and for other names only by chance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct NameKey(u32);

impl NameKey {
    fn of(name: &str) -> Self {
        // The lower case of a letter beyond ASCII can depend on its neighbours, so those are left out.
        let letters = name.chars().flat_map(char::to_lowercase);
        let mut key = 0_u32;
        for letter in letters.filter(char::is_ascii) {
            key = key.wrapping_mul(1_000_003).wrapping_add(letter.into());
        }
        Self(key)
    }
}

/// Some names, by which shared nodes are found without being read.
#[derive(Debug, Default)]
pub struct NameSieve {
    sorted_keys: Vec<NameKey>,
}

impl NameSieve {
    fn has(&self, key: NameKey) -> bool {
        self.sorted_keys.binary_search(&key).is_ok()
    }
}

impl<S: AsRef<str>> FromIterator<S> for NameSieve {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let keys = names.into_iter().map(|name| NameKey::of(name.as_ref()));
        let mut sorted_keys: Vec<NameKey> = keys.collect();
        sorted_keys.sort_unstable();
        Self { sorted_keys }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(name: &str, hostname: &str) -> SharedNode {
        let xml = format!(
            "<cluster><node name='{name}' hostname='{hostname}' age_ms='5'>
               <status boot_id='b'/></node></cluster>"
        );
        let mut cluster = Cluster::from_xml(xml.as_bytes()).unwrap();
        SharedNode::new(cluster.nodes.remove(0), UNWEIGHED)
    }

    #[test]
    fn a_copy_has_the_age_and_the_place_of_its_view() {
        let mut node = shared("n1", "n1");
        node.add_age(300);
        node.set_place(7);
        assert_eq!(node.copy().age_ms, Some(305));
        assert_eq!(node.copy().place, Some(7));
    }

    #[test]
    fn a_change_renews_the_facts_and_leaves_a_view_as_it_was() {
        let mut source = shared("n1", "old");
        let view = source.clone();
        source.change(UNWEIGHED, |node| node.hostname = Some("new".into()));

        let new_name = NameSieve::from_iter(["new"]);
        assert!(source.may_be_among(&new_name));
        assert!(!view.may_be_among(&new_name));
        assert_eq!(view.node().hostname.as_deref(), Some("old"));
    }

    #[test]
    fn a_node_is_found_by_either_name_in_any_letter_case() {
        let node = shared("Gpu1", "ΑΣ-1.Lab");
        for name in ["gPU1", "ας-1.lab"] {
            assert!(node.may_be_among(&NameSieve::from_iter(["z", name, "a"])));
        }
        assert!(!node.may_be_among(&NameSieve::from_iter(["gpu2"])));
    }

    #[test]
    fn copies_list_each_machine_once() {
        let nodes = [shared("a", "one"), shared("b", "two"), shared("c", "one")];
        assert_eq!(copy_all(&nodes[..2]).nodes.len(), 2);
        assert_eq!(copy_all(&nodes).nodes.len(), 2);
    }
}
