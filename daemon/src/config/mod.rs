//! The daemon's settings, and the files that they come from. `rollcalld.toml` explains each key.

mod error;
mod main_file;
mod network;
pub(crate) mod plugin;
mod plugin_files;
mod settings;
mod toml_file;
pub(crate) mod trust;
mod values;

pub use error::ConfigError;
pub(crate) use error::NoKindInName;
pub use network::{Network, NetworkError, admits};
pub(crate) use plugin_files::dropped_in;
pub use settings::Settings;
