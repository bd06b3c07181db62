//! What a job needs.
//!
//! A request comes as builder calls, as JSON or as flags. JSON and flags are both read through the
//! table in `keys.rs`, which calls the builder, and [`Request::check`] applies that table's rules
//! to a request of any origin.
//!
//! To add a field, give it a builder method in `builder.rs` and an entry in `keys.rs`. The service
//! and the C and Python libraries then take it. The command line needs its flag as well.

mod builder;
mod error;
mod keys;
mod read;
mod shape;
mod task;

pub(crate) use builder::Choice;
pub use builder::Request;
pub use error::{RequestError, RequestErrorKind};
pub use shape::{Shape, ShapeError};
