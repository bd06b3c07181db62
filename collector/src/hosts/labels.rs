//! The labels that a host file gives to hosts.

use std::collections::HashSet;
use std::sync::Arc;

/// The names and values on one line of a file. All of the line's hosts share them.
pub(super) type LineLabels = Arc<[(String, String)]>;

/// A host's labels, from each line that names the host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Labels(Vec<LineLabels>);

impl Labels {
    pub(super) fn add(&mut self, labels: &LineLabels) {
        if !labels.is_empty() {
            self.0.push(Arc::clone(labels));
        }
    }

    pub(super) fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each name once, with its last value. In genders, `%n` stands for the name of the `host`.
    pub(crate) fn for_host(&self, host: &str) -> Vec<(&str, String)> {
        let mut seen = HashSet::new();
        let mut labels = Vec::new();
        for (name, value) in self.0.iter().flat_map(|line| line.iter()).rev() {
            if seen.insert(name) {
                labels.push((name.as_str(), value.replace("%n", host)));
            }
        }
        labels.reverse();
        labels
    }
}
