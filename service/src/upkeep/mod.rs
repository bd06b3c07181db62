//! What the service does unasked: it follows its files, and publishes its nodes.

mod certificates;
mod file_watch;
mod hosts;
#[cfg(feature = "nats")]
mod publishing;
mod tokens;

pub use self::certificates::reload_certificates;
pub use self::hosts::HostListSource;
pub(crate) use self::hosts::follow_hosts;
#[cfg(feature = "nats")]
pub(crate) use self::publishing::publish;
pub(crate) use self::tokens::follow_tokens;
