//! What `top` shows: which rows, in which order, and which is chosen.

use std::time::Instant;

use rollcall_client::HostList;
use rollcall_client::model::{Cluster, Node};

use crate::views::{self, Column, LEADING, Subject, TABS, View};

/// A node's place in the cluster, and the thing of it that the row is about.
type Row = (usize, Option<usize>);

#[derive(Default)]
pub struct State {
    pub cluster: Cluster,
    /// Why the cluster is not new, and since when.
    pub failure: Option<(String, Instant)>,
    pub tab: usize,
    /// A place in [`State::columns`].
    pub sort: Option<usize>,
    pub is_reversed: bool,
    pub filter: String,
    pub is_typing: bool,
    pub rows: Vec<Row>,
    pub chosen: usize,
    /// The first row on the screen, and how many fit.
    pub top: usize,
    pub page: usize,
    /// How far the pane of details is scrolled, if it is open.
    pub details: Option<usize>,
}

/// A word is a node set, or a part of a name, a state, a reason, a model or a label.
fn matcher(word: &str) -> impl Fn(&Node) -> bool + use<> {
    let (word, is_negated) = word
        .strip_prefix('!')
        .map_or((word.to_lowercase(), false), |rest| {
            (rest.to_lowercase(), true)
        });
    let is_set = word.contains(['[', ','])
        && rollcall_schemas::nodeset::count(&word).is_ok_and(|count| count <= 100_000);
    let set = is_set
        .then(|| word.parse::<HostList>().ok())
        .flatten()
        .map(|hosts| hosts.names());
    move |node| {
        let has = |text: &str| text.to_lowercase().contains(&word);
        let is_in_hardware = node.capability.as_ref().is_some_and(|all| {
            let models = all
                .cpu
                .iter()
                .map(|cpu| &cpu.model)
                .chain(all.gpus.iter().map(|gpu| &gpu.model));
            let mut labels = all.labels.iter().filter_map(|label| {
                Some(format!(
                    "{}={}",
                    label.name.as_ref()?,
                    label.value.as_ref()?
                ))
            });
            models.flatten().any(|model| has(model)) || labels.any(|label| has(&label))
        });
        let is_match = match &set {
            Some(names) => names(node),
            None => {
                has(&node.name)
                    || node.state.as_str() == word
                    || node.reason.as_deref().is_some_and(has)
                    || is_in_hardware
            }
        };
        word.is_empty() || is_match != is_negated
    }
}

impl State {
    pub fn new(tab: usize) -> Self {
        Self {
            tab,
            ..Self::default()
        }
    }

    pub fn view(&self) -> &'static View {
        &TABS[self.tab]
    }

    /// The node's name and its state, and then the view's own.
    pub fn columns(&self) -> Vec<&'static Column> {
        LEADING[..2]
            .iter()
            .chain(
                self.view()
                    .columns
                    .iter()
                    .filter(|column| !column.title.is_empty()),
            )
            .collect()
    }

    pub fn subject(&self, (node, item): Row) -> Subject<'_> {
        Subject {
            node: &self.cluster.nodes[node],
            item,
        }
    }

    pub fn chosen_node(&self) -> Option<&Node> {
        self.rows
            .get(self.chosen)
            .map(|row| self.subject(*row).node)
    }

    pub fn on_news(&mut self, news: Result<Cluster, String>) {
        match news {
            Ok(cluster) => self.change(|state| (state.cluster, state.failure) = (cluster, None)),
            Err(cause) => {
                self.failure = Some((
                    cause,
                    self.failure
                        .take()
                        .map_or_else(Instant::now, |(_, since)| since),
                ))
            }
        }
    }

    /// Makes the rows anew. The choice stays with its node, unless it was simply the first row.
    pub fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let node = self
            .chosen_node()
            .filter(|_| self.chosen > 0 || self.details.is_some());
        let chosen = node.map(|node| (node.name.clone(), node.port, self.rows[self.chosen].1));
        change(self);
        let words: Vec<_> = self.filter.split_whitespace().map(matcher).collect();
        let nodes = self
            .cluster
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| words.iter().all(|matches| matches(node)));
        let mut rows: Vec<Row> = nodes
            .flat_map(|(place, node)| self.view().rows_of(node).map(move |row| (place, row.item)))
            .collect();
        // The view of GPUs lists no node that is known to have none.
        let is_bare = |row: Subject<'_>| {
            row.item.is_none()
                && row.node.capability.is_some()
                && (self.view().remark)(row).is_none()
        };
        rows.retain(|row| self.view().name != "gpu" || !is_bare(self.subject(*row)));
        match self.sort.map(|place| self.columns()[place]) {
            Some(column) => views::sort(
                &mut rows,
                |row| (column.cell)(self.subject(*row)),
                self.is_reversed,
            ),
            None if self.is_reversed => rows.reverse(),
            None => {}
        }
        let place = chosen.and_then(|(name, port, item)| {
            let of_node = || {
                rows.iter().enumerate().filter(|(_, row)| {
                    self.cluster.nodes[row.0].name == name && self.cluster.nodes[row.0].port == port
                })
            };
            of_node()
                .find(|(_, row)| row.1 == item)
                .or_else(|| of_node().next())
                .map(|(place, _)| place)
        });
        (self.chosen, self.rows) = (place.unwrap_or(0), rows);
    }

    pub fn move_by(&mut self, rows: isize) {
        self.chosen = self
            .chosen
            .saturating_add_signed(rows)
            .min(self.rows.len().saturating_sub(1));
    }
}
