//! Asks Slurm through its own commands, and knows what its answers mean for a node.

mod command;
mod drains;
mod gres;
mod job;
mod marks;
mod report;
mod source;
mod table;

pub use self::command::SlurmError;
pub(crate) use self::command::{TIMEOUT, output_of};
pub(crate) use self::drains::{Change, Drainer, kinds_in};
pub(crate) use self::job::parts as job_parts;
pub(crate) use self::marks::{Unallocated, is_drained_by_slurm, withhold_allocated};
pub(crate) use self::report::nodes;
pub(crate) use self::source::Answer;
pub use self::source::Slurm;
