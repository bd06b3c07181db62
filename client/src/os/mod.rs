//! What this process learns from its operating system, and the threads that it asks on.

pub(crate) mod user;
