//! Whether one node suits a request, and how many ranks it can take.

pub(crate) mod cores;
pub(crate) mod filter;
pub(crate) mod gpus;
pub(crate) mod room;
