//! The benchmarks of `rollcall-bench`. Each is pinned, is repeated, and checks its own result.
//!
//! ```no_run
//! use rollcall_plugins::benchmark::{Resources, Suite};
//!
//! let resources = Resources::of_this_process()?;
//! for figure in Suite::named("flops").unwrap().run(&resources)? {
//!     println!("{figure}");
//! }
//! # Ok::<(), rollcall_plugins::benchmark::BenchError>(())
//! ```

mod cpu;
mod error;
mod figure;
pub mod gpu;
mod harness;
mod memory;
mod resources;
mod scope;
mod suites;
mod vector;

pub use error::BenchError;
pub use figure::Figure;
pub use resources::Resources;
pub use suites::Suite;
