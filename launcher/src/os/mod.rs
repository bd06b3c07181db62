//! What both ends need of the operating system.

pub(crate) mod affinity;
pub(crate) mod blocking_file;
pub(crate) mod guard;
pub(crate) mod marked;
pub(crate) mod processes;
pub(crate) mod program;
pub(crate) mod scratch;
