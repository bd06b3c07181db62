//! Paths, errors and the spool's own files.

mod error;
mod layout;
mod path;
pub(crate) mod stored;

pub(crate) use self::error::AtPath;
pub use self::error::SpoolError;
pub(crate) use self::layout::{KEPT_FOR, Shelf, age_of, hostname, is_plain_name, now_ms};
pub use self::layout::{Spool, new_job_id};
pub use self::path::{PathError, TreePath};
