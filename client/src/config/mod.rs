//! Works out which hosts are meant, from a caller's arguments, the environment and the config.
//!
//! The rules are those of the `rollcall` command, so a program that passes its own flags to a
//! [`HostSelection`] treats them as the command does.
//!
//! ```no_run
//! use rollcall_client::Allocation;
//! use rollcall_client::config::HostSelection;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let selection = HostSelection::default().files(["cluster.hosts"]).exclude(["@rack3"]);
//! let client = selection.open(None, Allocation::current()?)?;
//! # Ok(()) }
//! ```

mod selection;

pub use selection::{HostSelection, SelectedHosts};
pub(crate) use selection::{hosts_named, hosts_to_ask, usual_hosts};

pub use crate::config_file::ConfigError;
pub use crate::config_file::environment::service_url;

/// The variables that the configs give to every job, each as `--env` takes it. It blocks.
#[doc(hidden)]
pub fn job_variables() -> Result<Vec<String>, ConfigError> {
    crate::config_file::Config::job_variables()
}
