//! The host of the plug-ins: it runs checks, probes, GPU tools and benchmarks as child processes
//! that no request waits for, and keeps what they said.
//!
//! What runs in those children is the site's own program, or comes from the crate
//! `rollcall-plugins`. From the top down:
//!
//! | File | Job |
//! |---|---|
//! | `host` | Holds a task for each check, probe and GPU tool |
//! | `task` | Runs one of those at its pace, and keeps its last outcome |
//! | `activity`, `stored`, `store`, `history`, `baseline` | What benchmarks are doing, what they have measured, and what hardware there has been |
//! | `gpu` | Asks the GPUs' drivers |
//! | `run`, `values`, `bench_program` | One run of a plug-in, and the reading of its output |
//! | `child`, `child_output`, `process_session` | One child process, with a deadline and a limit on its output |
//! | `error` | All that can go wrong with a run |

pub(crate) mod activity;
pub(crate) mod baseline;
pub(crate) mod bench_program;
pub(crate) mod child;
mod child_output;
pub(crate) mod error;
pub(crate) mod gpu;
pub(crate) mod history;
mod host;
pub(crate) mod process_session;
pub(crate) mod run;
pub(crate) mod store;
pub(crate) mod stored;
pub(crate) mod task;
pub(crate) mod values;

pub(crate) use self::host::Host;
pub(crate) use self::task::Report;
