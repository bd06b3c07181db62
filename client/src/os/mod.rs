//! What this process learns from its operating system, and the threads on which it asks.

pub(crate) mod clock;
pub(crate) mod host_name;
pub(crate) mod machine;
pub(crate) mod thread;
pub(crate) mod user;
