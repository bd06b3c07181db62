//! The commands for jobs that were detached, or have left results: `jobs`, `logs`, `stop`, `fetch`
//! and `forget`.

mod actions;
mod finding;
mod list;

pub use self::actions::{FetchArgs, ForgetArgs, LogsArgs, StopArgs, fetch, forget, logs, stop};
pub use self::list::{ListArgs, list};
