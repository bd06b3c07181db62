//! Which nodes a search finds, in `top` and on the service's page.

use rollcall_collector::HostList;
use rollcall_schemas::model::{Capability, Node, NodeState};
use rollcall_schemas::nodeset;

use super::card_state::CardState;

/// A larger node set is taken for plain text, since it would be expanded at each key.
const MAX_SET_NAMES: u64 = 100_000;
/// The word that finds the nodes which the doctor suspects.
const SUSPECT: &str = "suspect";

type NodeTest = Box<dyn Fn(&Node) -> bool>;

/// The words of a search, all of which must hold.
pub struct Search(Vec<Word>);

/// One word of a search.
pub struct Word {
    /// The word in lower case, without its `!`.
    text: String,
    /// If the word is a node set, this tells whether a node is in it.
    is_in_set: Option<NodeTest>,
    /// The states that the word names. `unknown` names one of each kind.
    node_state: Option<NodeState>,
    card_state: Option<CardState>,
    is_negated: bool,
}

impl Search {
    pub fn new(text: &str) -> Self {
        // A lone `!` is the start of a word that is still being typed.
        let words = text.split_whitespace().filter(|word| *word != "!");
        Self(words.map(Word::new).collect())
    }

    /// Whether the search finds something, of which `is_found` tells whether it has a word.
    pub fn finds(&self, is_found: impl Fn(&Word) -> bool) -> bool {
        self.0.iter().all(|word| is_found(word) != word.is_negated)
    }
}

impl Word {
    fn new(word: &str) -> Self {
        let text = word.strip_prefix('!').unwrap_or(word).to_lowercase();
        let mut node_states = NodeState::ALL.iter().copied();
        let mut card_states = CardState::ALL.into_iter();
        Self {
            node_state: node_states.find(|state| state.as_str() == text),
            card_state: card_states.find(|state| state.as_str() == text),
            is_in_set: as_node_set(&text).map(|hosts| Box::new(hosts.names()) as _),
            is_negated: word.starts_with('!'),
            text,
        }
    }

    /// The word in lower case.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the word is a part of any of `texts`, in any case.
    pub fn is_in<'a>(&self, texts: impl IntoIterator<Item = Option<&'a str>>) -> bool {
        let mut texts = texts.into_iter().flatten();
        texts.any(|text| self.is_part_of(text))
    }

    /// A search of a large cluster meets a million texts, so one in ASCII is not copied.
    fn is_part_of(&self, text: &str) -> bool {
        if !text.is_ascii() {
            return text.to_lowercase().contains(&self.text);
        }
        let word = self.text.as_bytes();
        let mut parts = text.as_bytes().windows(word.len().max(1));
        parts.any(|part| part.eq_ignore_ascii_case(word))
    }

    /// The state of a card that the word names, if it names one.
    pub fn card_state(&self) -> Option<CardState> {
        self.card_state
    }

    /// Whether the word is searched for as text, and is no node set, state or `suspect`.
    pub fn is_text(&self) -> bool {
        self.is_in_set.is_none()
            && self.node_state.is_none()
            && self.card_state.is_none()
            && self.text != SUSPECT
    }

    /// For a node set, a node's state or `suspect`: whether `node` is that. Such a word is never
    /// taken for text, so that `up` does not find a node that is down for an upgrade.
    pub fn classifies(&self, node: &Node) -> Option<bool> {
        if let Some(is_in_set) = &self.is_in_set {
            return Some(is_in_set(node));
        }
        if self.text == SUSPECT {
            return Some(node.suspicion().is_some());
        }
        self.node_state.map(|state| state == node.state)
    }

    /// Whether the word is in one of the node's names, in a label, or in the kind of a finding.
    pub fn names(&self, node: &Node) -> bool {
        let names = [Some(node.name.as_str()), node.hostname.as_deref()];
        let aliases = node.aliases.iter().flat_map(|aliases| aliases.iter());
        let kinds = node.findings.iter().map(|finding| finding.kind.as_str());
        self.is_in(names)
            || self.is_in(aliases.chain(kinds).map(Some))
            || self.is_name_with_port(node)
            || node
                .capability
                .as_deref()
                .is_some_and(|capability| self.is_in_label(capability))
    }

    /// Whether the word is anywhere in what is shown of the node, or is the state of one of its cards.
    pub fn describes(&self, node: &Node) -> bool {
        if let Some(verdict) = self.classifies(node) {
            return verdict;
        }
        if let Some(state) = self.card_state() {
            return node.gpu_uses().any(|gpu| CardState::of(node, gpu) == state);
        }
        let capability = node.capability.as_deref();
        let cpu_model = capability.and_then(|all| all.cpu.as_ref()?.model.as_deref());
        let slurm_state = node.slurm.as_ref().and_then(|slurm| slurm.state.as_deref());
        let gpu_models = node.gpu_uses().map(|gpu| gpu.card.model.as_deref());
        let messages = node.findings.iter().map(|finding| Some(&*finding.message));
        self.names(node)
            || self.is_in([node.reason.as_deref(), cpu_model, slurm_state])
            || self.is_in(gpu_models.chain(messages))
    }

    /// Several daemons on one host are shown as `NAME:PORT`.
    fn is_name_with_port(&self, node: &Node) -> bool {
        match node.port {
            Some(port) if self.text.contains(':') => {
                let name = &node.name;
                self.is_part_of(&format!("{name}:{port} [{name}]:{port}"))
            }
            _ => false,
        }
    }

    /// A label is written as `name=value`.
    fn is_in_label(&self, capability: &Capability) -> bool {
        capability.labels.iter().any(|label| {
            let name = label.name.as_deref().unwrap_or_default();
            let value = label.value.as_deref().unwrap_or_default();
            if self.text.contains('=') {
                self.is_part_of(&format!("{name}={value}"))
            } else {
                self.is_part_of(name) || self.is_part_of(value)
            }
        })
    }
}

/// The hosts of a word that has a range or a list. A single name is searched for as text.
fn as_node_set(word: &str) -> Option<HostList> {
    if !word.contains(['[', ',']) || nodeset::count(word).ok()? > MAX_SET_NAMES {
        return None;
    }
    word.parse().ok()
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::model::Cluster;

    use super::*;

    const NODES: &[u8] = b"<cluster>
        <node name='n1' state='up' hostname='Zeus' port='7887'>
          <capability><gpu model='RTX A6000'/><gpu model='T400'/></capability>
        </node>
        <node name='n2' state='up'>
          <finding kind='slow' message='memory bandwidth is low' suspect='true'/>
        </node>
        <node name='n3' state='drained' reason='an upgrade'/>
      </cluster>";

    fn found(text: &str) -> String {
        let search = Search::new(text);
        let mut nodes = Cluster::from_xml(NODES).unwrap().nodes;
        nodes.retain(|node| search.finds(|word| word.describes(node)));
        let names: Vec<_> = nodes.into_iter().map(|node| node.name).collect();
        names.join(" ")
    }

    #[test]
    fn a_node_is_found_by_its_host_name_its_port_any_card_and_its_findings() {
        for text in ["zeus", "n1:7887", "t400", "T400 a6000"] {
            assert_eq!(found(text), "n1", "{text}");
        }
        for text in ["slow", "suspect", "bandwidth"] {
            assert_eq!(found(text), "n2", "{text}");
        }
    }

    #[test]
    fn sets_and_states_are_no_text_and_any_word_can_be_negated() {
        assert_eq!(found("n[2-3]"), "n2 n3");
        assert_eq!(found("zeus,n3"), "n1 n3");
        assert_eq!(found("up"), "n1 n2");
        assert_eq!(found("up !suspect !"), "n1");
    }
}
