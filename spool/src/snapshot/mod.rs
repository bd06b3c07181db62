//! Snapshots and their results.

mod about;
mod directory;
mod draft;
mod frozen;
mod results;
mod shelf;
mod slot_tree;

pub use self::about::{About, Leftovers, ListedSnapshot, Readiness};
pub use self::directory::Snapshot;
pub(crate) use self::directory::{SLOT_PREFIX, TASK_PREFIX};
pub(crate) use self::draft::Draft;
pub use self::frozen::FrozenTree;
pub(crate) use self::results::{ResultFile, leftovers, mark_fetched, results_at};
pub(crate) use self::shelf::{find_donors, forget, list};
pub use self::slot_tree::SlotTree;
