//! What `top` shows: which rows, in which order, and which of them is selected.

use std::time::Instant;

use rollcall_client::Error;
use rollcall_client::model::{Cluster, Node};
use rollcall_client::overview::Search;

use crate::views::{self, Column, NAME, Row, STATE, TOP_VIEWS, View};

/// The columns with which every view starts.
pub const LEADING_COLUMNS: [&Column; 2] = [&NAME, &STATE];

/// A [`Row`] that borrows nothing, so that it can be kept beside its cluster.
#[derive(Clone, Copy)]
pub struct RowIndex {
    node: usize,
    item: Option<usize>,
}

/// Says that surveys are failing, so that the screen shows old data.
pub struct Staleness {
    pub cause: Error,
    pub since: Instant,
}

pub const SLURM_TAB: usize = TOP_VIEWS.len() - 1;

#[derive(Default)]
pub struct State {
    pub cluster: Cluster,
    pub staleness: Option<Staleness>,
    /// An index into [`TOP_VIEWS`].
    pub tab: usize,
    /// An index into [`State::columns`].
    pub sort_column: Option<usize>,
    pub is_reversed: bool,
    pub filter: String,
    /// Whether keys go into the filter.
    pub is_typing: bool,
    /// The rows that pass the filter, in order.
    pub rows: Vec<RowIndex>,
    /// An index into `rows`.
    pub selected: usize,
    /// The index of the first row on the screen.
    pub first_visible: usize,
    /// How many rows fit on the screen.
    pub page_rows: usize,
    /// By how many lines the pane of details is scrolled, or `None` if it is closed.
    pub details_scroll: Option<usize>,
}

/// What tells the selected row from the others, also in a newer cluster.
struct Selection {
    name: String,
    port: Option<u32>,
    item: Option<usize>,
}

impl State {
    pub fn new(tab: usize) -> Self {
        Self {
            tab,
            ..Self::default()
        }
    }

    /// The views that have a tab.
    pub fn tabs(&self) -> &'static [View] {
        let has_slurm = self.cluster.nodes.iter().any(|node| node.slurm.is_some());
        if has_slurm || self.tab == SLURM_TAB {
            TOP_VIEWS
        } else {
            &TOP_VIEWS[..SLURM_TAB]
        }
    }

    pub fn view(&self) -> &'static View {
        &TOP_VIEWS[self.tab]
    }

    /// The node's name and state, and then the view's own columns.
    pub fn columns(&self) -> Vec<&'static Column> {
        let own = self.view().titled_columns();
        LEADING_COLUMNS.into_iter().chain(own).collect()
    }

    pub fn row(&self, index: RowIndex) -> Row<'_> {
        Row {
            node: &self.cluster.nodes[index.node],
            item: index.item,
        }
    }

    pub fn selected_row(&self) -> Option<Row<'_>> {
        self.rows.get(self.selected).map(|index| self.row(*index))
    }

    pub fn shows_details(&self) -> bool {
        self.details_scroll.is_some()
    }

    pub fn on_survey(&mut self, survey: Result<Cluster, Error>) {
        match survey {
            Ok(cluster) => {
                self.staleness = None;
                self.change(|state| state.cluster = cluster);
            }
            Err(cause) => {
                let earlier = self.staleness.take();
                let since = earlier.map_or_else(Instant::now, |staleness| staleness.since);
                self.staleness = Some(Staleness { cause, since });
            }
        }
    }

    /// Makes a change that affects the rows, and lists them anew. The selection follows its node.
    pub fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let selection = self.selection();
        change(self);
        self.rows = self.filtered_rows();
        self.sort_rows();
        let selected = selection.and_then(|selection| self.find(&selection));
        self.selected = selected.unwrap_or(0);
    }

    /// Moves the selection down by this many rows, or up if the number is negative.
    pub fn move_selection(&mut self, rows: isize) {
        let last = self.rows.len().saturating_sub(1);
        self.selected = self.selected.saturating_add_signed(rows).min(last);
    }

    /// Scrolls no further than it takes to show the selected row on a page of this many rows.
    pub fn scroll_to_selection(&mut self, page_rows: usize) {
        let start_of_last_page = self.rows.len().saturating_sub(page_rows);
        let latest = self.selected.min(start_of_last_page);
        let earliest = (self.selected + 1).saturating_sub(page_rows.max(1));
        self.first_visible = self.first_visible.min(latest).max(earliest);
        self.page_rows = page_rows;
    }

    /// The row to follow. A selection that merely rests on the first row stays at the top.
    fn selection(&self) -> Option<Selection> {
        if self.selected == 0 && !self.shows_details() {
            return None;
        }
        let row = self.selected_row()?;
        Some(Selection {
            name: row.node.name.clone(),
            port: row.node.port,
            item: row.item,
        })
    }

    /// The index of the selection's row. If that has gone, the first row of its node stands in.
    fn find(&self, selection: &Selection) -> Option<usize> {
        let mut first_of_node = None;
        for (position, index) in self.rows.iter().enumerate() {
            let Row { node, item } = self.row(*index);
            if node.name == selection.name && node.port == selection.port {
                if item == selection.item {
                    return Some(position);
                }
                first_of_node.get_or_insert(position);
            }
        }
        first_of_node
    }

    fn filtered_rows(&self) -> Vec<RowIndex> {
        let search = Search::new(&self.filter);
        let mut rows = Vec::new();
        for (index, node) in self.cluster.nodes.iter().enumerate() {
            if search.finds(|word| word.describes(node)) && self.is_listed(node) {
                let of_node = self.view().rows_of(node).into_iter();
                rows.extend(of_node.map(|Row { item, .. }| RowIndex { node: index, item }));
            }
        }
        rows
    }

    /// Whether the view lists `node`. That of GPUs leaves out nodes that are known to have none.
    fn is_listed(&self, node: &Node) -> bool {
        let view = self.view();
        match &node.capability {
            Some(capability) if view.name == "gpu" && capability.gpus.is_empty() => {
                // A remark says why the node's cards could not be read.
                (view.remark)(Row { node, item: None }).is_some()
            }
            _ => true,
        }
    }

    fn sort_rows(&mut self) {
        let Some(sort_column) = self.sort_column else {
            if self.is_reversed {
                self.rows.reverse();
            }
            return;
        };
        let cell = self.columns()[sort_column].cell;
        let mut rows = std::mem::take(&mut self.rows);
        views::sort(&mut rows, |index| cell(self.row(*index)), self.is_reversed);
        self.rows = rows;
    }
}
