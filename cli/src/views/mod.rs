//! The ways to look at nodes. A view is a list of columns, from which come its table, its CSV and its sort keys.

mod bars;
mod cell;
mod gpus;
mod jobs;
mod resources;
mod speed;

use std::cmp::Ordering;

use rollcall_client::model::{Availability, Capability, Cluster, Node};

pub use self::cell::Cell;

/// What one row is about: a node, or one of the things that the view lists for it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub node: &'a Node,
    pub item: Option<usize>,
}

pub struct Column {
    /// In the table. Without one, the column is in CSV alone.
    pub title: &'static str,
    /// In CSV, and for `--sort`.
    pub key: &'static str,
    /// `None` is unknown, which is not zero.
    pub cell: fn(Subject<'_>) -> Option<Cell>,
}

pub struct View {
    pub name: &'static str,
    pub columns: &'static [Column],
    /// The things of a node that get a row each.
    items: fn(&Node) -> Vec<usize>,
    /// What to say of a node that is up, if its row would puzzle.
    pub remark: fn(Subject<'_>) -> Option<String>,
    /// Whether the last column gets the room that is left.
    pub ends_in_text: bool,
    pub needs_processes: bool,
}

pub const VIEWS: &[View] = &[
    resources::SUMMARY,
    resources::LOAD,
    resources::MEMORY,
    resources::NET,
    resources::DISK,
    jobs::JOBS,
    speed::SPEED,
    gpus::GPU,
];

/// Those of `top`.
pub const TABS: &[View] = &[
    bars::BARS,
    resources::LOAD,
    resources::MEMORY,
    resources::NET,
    resources::DISK,
    gpus::GPU,
    speed::SPEED,
    jobs::JOBS,
];

/// Every view starts with these.
pub const LEADING: &[Column] = &[
    column("", "name", |row| Some(Cell::Text(row.node.name.clone()))),
    column("", "state", |row| {
        Some(Cell::Text(row.node.state.to_string()))
    }),
    column("", "reason", |row| row.node.reason.clone().map(Cell::Text)),
];

const fn column(
    title: &'static str,
    key: &'static str,
    cell: fn(Subject<'_>) -> Option<Cell>,
) -> Column {
    Column { title, key, cell }
}

impl<'a> Subject<'a> {
    fn all(self) -> Option<&'a Capability> {
        self.node.capability.as_deref()
    }

    fn free(self) -> Option<&'a Availability> {
        self.node.availability.as_deref()
    }
}

impl View {
    const fn of_nodes(name: &'static str, columns: &'static [Column]) -> Self {
        Self {
            name,
            columns,
            items: |_| Vec::new(),
            remark: resources::missing_figure,
            ends_in_text: true,
            needs_processes: false,
        }
    }

    /// At least one.
    pub fn rows_of<'a>(&self, node: &'a Node) -> impl Iterator<Item = Subject<'a>> + use<'a> {
        let items = (self.items)(node);
        let alone = items.is_empty().then_some(None);
        items
            .into_iter()
            .map(Some)
            .chain(alone)
            .map(move |item| Subject { node, item })
    }

    /// In the cluster's order.
    pub fn rows<'a>(&self, cluster: &'a Cluster) -> Vec<Subject<'a>> {
        cluster
            .nodes
            .iter()
            .flat_map(|node| self.rows_of(node))
            .collect()
    }

    /// The column that `name` is the key of, or the title.
    pub fn column(&self, name: &str) -> Result<&'static Column, String> {
        let columns = || LEADING.iter().chain(self.columns);
        let key = name.replace('-', "_").to_lowercase();
        let key = if key == "node" { "name" } else { &key };
        let titled =
            || columns().find(|column| !name.is_empty() && column.title.eq_ignore_ascii_case(name));
        columns()
            .find(|column| column.key == key)
            .or_else(titled)
            .ok_or_else(|| {
                let keys: Vec<_> = columns().map(|column| column.key).collect();
                format!(
                    "the view {} has no column '{name}'; its columns are: {}",
                    self.name,
                    keys.join(" ")
                )
            })
    }
}

/// Numbers go from the largest, and text from A. What is unknown comes last either way.
pub fn sort<T>(rows: &mut Vec<T>, by: impl Fn(&T) -> Option<Cell>, reverse: bool) {
    let mut keyed: Vec<_> = rows.drain(..).map(|row| (by(&row), row)).collect();
    keyed.sort_by(|(a, _), (b, _)| match (a, b) {
        (Some(a), Some(b)) if reverse => b.order(a),
        (Some(a), Some(b)) => a.order(b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => Ordering::Equal,
    });
    rows.extend(keyed.into_iter().map(|(_, row)| row));
}
