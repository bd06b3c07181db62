//! The benchmarks of `rollcall-bench`. Each is pinned, repeated, and checks its own result.
//!
//! ```no_run
//! use rollcall_plugins::{Bench, Suite};
//!
//! let bench = Bench::here()?;
//! for figure in Suite::named("flops").unwrap().run(&bench)? {
//!     println!("{figure}");
//! }
//! # Ok::<(), rollcall_plugins::BenchError>(())
//! ```
//!
//! It is a part of the programs, and no library for others.
#![doc(hidden)]

mod bench;
mod harness;
mod memory;
mod suites;
mod vector;

pub use bench::Bench;
pub use harness::{BenchError, Figure};
pub use suites::Suite;
