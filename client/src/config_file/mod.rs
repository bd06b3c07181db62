//! The user's config, and the variables that stand beside it.
//!
//! Both the choice of hosts and the choice of a store depend on these.

pub(crate) mod environment;
mod error;
mod read;

pub use self::error::ConfigError;
pub(crate) use self::read::Config;
