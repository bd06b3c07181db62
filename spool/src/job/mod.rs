//! The records and logs of detached jobs.
//!
//! A job's *keeper* is the process that runs it, and the only one that writes to its directory.

mod kept;
mod listing;
mod log;
mod record;

pub use self::kept::KeptJob;
pub use self::listing::{JobState, ListedJob};
pub(crate) use self::listing::{forget, list, read_log, stop};
pub use self::log::{LogPiece, LogWriter};
pub use self::record::Record;
