//! The plain types that both ends of a connection use.

pub(crate) mod clock;
pub(crate) mod outcome;
pub(crate) mod process_result;
pub(crate) mod signals;
pub(crate) mod stop;
