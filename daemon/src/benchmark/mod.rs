//! Measures this machine, and stores the results where its daemon finds them.
//!
//! A listening daemon does this by itself when the node is idle. A [`Benchmarker`] does it on
//! request, as `rollcall bench` does. Either way each benchmark runs as a child process, and its
//! results are kept only if no other work disturbed it.
//!
//! ```no_run
//! use rollcall_daemon::benchmark::{Benchmarker, Plan};
//!
//! # async fn measure() -> Result<(), Box<dyn std::error::Error>> {
//! let benchmarker = Benchmarker::new(Plan::default()).await?;
//! for step in benchmarker.steps() {
//!     let outcome = benchmarker.run(&step).await;
//!     println!("{}: {} figures", step.name(), outcome.results.len());
//!     for problem in &outcome.problems {
//!         println!("{problem}");
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod benchmarker;
mod cards;
mod executor;
mod imported;
mod jobs;
mod load;
mod outcome;
mod plan;
pub(crate) mod schedule;
mod workload;

pub use self::benchmarker::{Benchmarker, Step};
pub use self::outcome::{Outcome, Problem};
pub use self::plan::{Plan, PlanError};
pub use crate::plugin_host::store::HistoryError;
