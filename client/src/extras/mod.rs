//! What a job takes along: its files, its keeper and its ports.
#![allow(missing_docs)]

mod files;
mod forwarding;
mod handover;
mod inheritance;
mod keeper;
mod logout;
mod node_link;
mod results;

pub use rollcall_spool::{Conflict, Leftovers, PathError, SpoolError, TreePath, new_job_id};

pub use self::files::{FilesPlan, JobFiles, JobOutput};
pub use self::forwarding::{Forward, ForwardError};
pub use self::handover::keep_for_caller;
pub(crate) use self::handover::{Order, hand_over};
pub use self::inheritance::Inheritance;
pub use self::keeper::{Keeper, KeeperUpdates};
pub use self::logout::leave_session;
pub use self::node_link::LinkError;
pub(crate) use self::node_link::SpoolLink;
pub use self::results::{Destination, FetchReport};

/// What the `rollcall` program adds to one job. The default is nothing.
#[derive(Clone, Default)]
pub struct JobExtras {
    pub files: Option<JobFiles>,
    /// The id of a detached job. If that runs once and on one other node, it is handed over.
    pub detached_id: Option<String>,
    /// They lead to the node of rank 0.
    pub forwards: Vec<Forward>,
}
