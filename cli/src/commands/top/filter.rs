//! Which nodes the text after `/` lets through.

use rollcall_client::HostList;
use rollcall_client::model::{Capability, Node};
use rollcall_schemas::nodeset;

/// A larger node set is taken for plain text, since it would be expanded at each key.
const MAX_SET_NAMES: u64 = 100_000;

/// The words of a filter, all of which must hold for a node.
pub struct Filter(Vec<Word>);

struct Word {
    pattern: Pattern,
    /// Whether the word starts with `!`.
    is_negated: bool,
}

enum Pattern {
    /// Tells whether a node is in a node set.
    Nodeset(Box<dyn Fn(&Node) -> bool>),
    /// A state, or a part of a name, a reason, a model or a label. It is in lower case.
    Text(String),
}

impl Filter {
    pub fn new(text: &str) -> Self {
        // A lone `!` is the start of a word that is still being typed.
        let words = text.split_whitespace().filter(|word| *word != "!");
        Self(words.map(Word::new).collect())
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().all(|word| word.matches(node))
    }
}

impl Word {
    fn new(word: &str) -> Self {
        let text = word.strip_prefix('!').unwrap_or(word).to_lowercase();
        let pattern = match as_nodeset(&text) {
            Some(hosts) => Pattern::Nodeset(Box::new(hosts.names())),
            None => Pattern::Text(text),
        };
        Self {
            pattern,
            is_negated: word.starts_with('!'),
        }
    }

    fn matches(&self, node: &Node) -> bool {
        let is_found = match &self.pattern {
            Pattern::Nodeset(contains) => contains(node),
            Pattern::Text(text) => node_mentions(node, text),
        };
        is_found != self.is_negated
    }
}

/// The hosts of a word that has a range or a list. A single name is searched for as text.
fn as_nodeset(word: &str) -> Option<HostList> {
    if !word.contains(['[', ',']) || nodeset::count(word).ok()? > MAX_SET_NAMES {
        return None;
    }
    word.parse().ok()
}

fn node_mentions(node: &Node, word: &str) -> bool {
    let reason = node.reason.as_deref().unwrap_or_default();
    let capability = node.capability.as_deref();
    node.state.as_str() == word
        || mentions(&node.name, word)
        || mentions(reason, word)
        || capability.is_some_and(|capability| hardware_mentions(capability, word))
}

/// Whether `word` is in the model of a CPU or a GPU, or in a label written as `name=value`.
fn hardware_mentions(capability: &Capability, word: &str) -> bool {
    let cpu_model = capability.cpu.iter().map(|cpu| &cpu.model);
    let gpu_models = capability.gpus.iter().map(|gpu| &gpu.model);
    let mut models = cpu_model.chain(gpu_models).flatten();
    let mut labels = capability.labels.iter().filter_map(|label| {
        let (name, value) = label.name.as_ref().zip(label.value.as_ref())?;
        Some(format!("{name}={value}"))
    });
    models.any(|model| mentions(model, word)) || labels.any(|label| mentions(&label, word))
}

fn mentions(text: &str, word: &str) -> bool {
    text.to_lowercase().contains(word)
}
