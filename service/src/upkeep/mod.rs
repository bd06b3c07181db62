//! What the service does unasked: it follows its files and Slurm, and examines and publishes its
//! nodes.

mod certificates;
mod file_watch;
mod findings;
mod hosts;
#[cfg(feature = "nats")]
mod publishing;
mod slurm;
mod tokens;

pub use self::certificates::reload_certificates;
pub(crate) use self::findings::keep_examining;
pub use self::hosts::HostListSource;
pub(crate) use self::hosts::follow_hosts;
#[cfg(feature = "nats")]
pub(crate) use self::publishing::publish;
pub(crate) use self::slurm::poll_slurm;
pub(crate) use self::tokens::follow_tokens;
