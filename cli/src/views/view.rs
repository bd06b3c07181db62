//! What a view is made of: rows, and columns that give a cell for each row.

use rollcall_client::model::{Availability, Capability, Cluster, Node};

use super::cell::Cell;

/// What one row is about: a node, or one of the items that the view lists for that node.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub node: &'a Node,
    /// The index of a GPU or a process, in a view that lists those.
    pub item: Option<usize>,
}

pub struct Column {
    /// The heading in a table. A column with an empty title is in CSV alone.
    pub title: &'static str,
    /// The name in CSV, and for `--sort`.
    pub key: &'static str,
    /// Gives a row's value. `None` means unknown, which is never shown as zero.
    pub cell: fn(Row<'_>) -> Option<Cell>,
}

pub struct View {
    pub name: &'static str,
    /// The view's own columns, which follow a node's name and state.
    pub columns: &'static [Column],
    /// The keys of the columns that a table shows, if those are not all titled ones in their order.
    pub(super) table_order: &'static [&'static str],
    /// Gives the indices of a node's items, each of which gets a row.
    pub(super) items: fn(&Node) -> Vec<usize>,
    /// Gives a note on a node that is up, if its row would puzzle a reader.
    pub remark: fn(Row<'_>) -> Option<String>,
    /// Whether the last column is text, which gets the room that is left.
    pub ends_in_text: bool,
    /// Whether a row's text and its remark are shown on any screen, if need be on a second line.
    pub is_shown_whole: bool,
    /// Whether nodes must be asked for their processes.
    pub needs_processes: bool,
}

/// `--sort` names a column that the view does not have.
#[derive(Debug, thiserror::Error)]
#[error("the view {view} has no column '{name}'; its columns are: {}", keys.join(" "))]
pub struct UnknownColumn {
    view: &'static str,
    name: String,
    keys: Vec<&'static str>,
}

pub const NAME: Column = column("NODE", "name", |row| {
    Some(Cell::Text(row.node.name.clone()))
});
pub const STATE: Column = column("STATE", "state", |row| {
    Some(Cell::Text(row.node.state.to_string()))
});
const REASON: Column = column("", "reason", |row| row.node.reason.clone().map(Cell::Text));

pub(super) const fn column(
    title: &'static str,
    key: &'static str,
    cell: fn(Row<'_>) -> Option<Cell>,
) -> Column {
    Column { title, key, cell }
}

impl<'a> Row<'a> {
    pub(super) fn capability(self) -> Option<&'a Capability> {
        self.node.capability.as_deref()
    }

    pub(super) fn availability(self) -> Option<&'a Availability> {
        self.node.availability.as_deref()
    }
}

impl View {
    /// The rows of one node. A node without items has one row all the same.
    pub fn rows_of<'a>(&self, node: &'a Node) -> Vec<Row<'a>> {
        let items = (self.items)(node);
        if items.is_empty() {
            return vec![Row { node, item: None }];
        }
        let items = items.into_iter().map(Some);
        items.map(|item| Row { node, item }).collect()
    }

    /// The rows of all nodes, in the cluster's order.
    pub fn rows<'a>(&self, cluster: &'a Cluster) -> Vec<Row<'a>> {
        let nodes = cluster.nodes.iter();
        nodes.flat_map(|node| self.rows_of(node)).collect()
    }

    /// The columns of CSV: a node's name, state and reason, and then the view's own.
    pub fn all_columns(&self) -> impl Iterator<Item = &'static Column> + use<> {
        [&NAME, &STATE, &REASON].into_iter().chain(self.columns)
    }

    /// Those of the view's own columns that a table shows.
    pub fn titled_columns(&self) -> impl Iterator<Item = &'static Column> + use<> {
        let mut columns: Vec<_> = self.columns.iter().collect();
        columns.retain(|column| !column.title.is_empty());
        if !self.table_order.is_empty() {
            let place =
                |column: &Column| self.table_order.iter().position(|key| *key == column.key);
            columns.retain(|column| place(column).is_some());
            columns.sort_by_key(|column| place(column));
        }
        columns.into_iter()
    }

    /// The column that has `name` as its key, or else as its title.
    pub fn column(&self, name: &str) -> Result<&'static Column, UnknownColumn> {
        let key = name.replace('-', "_").to_lowercase();
        let by_key = self.all_columns().find(|column| column.key == key);
        let by_title = self
            .all_columns()
            .find(|column| !name.is_empty() && column.title.eq_ignore_ascii_case(name));
        by_key.or(by_title).ok_or_else(|| UnknownColumn {
            view: self.name,
            name: name.into(),
            keys: self.all_columns().map(|column| column.key).collect(),
        })
    }
}
