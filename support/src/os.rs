//! The operating system's errors, variables and limits, in the form that Rollcall needs.

use std::io;
use std::path::PathBuf;

use rustix::process::{Resource, getrlimit, setrlimit};

/// The system's words for an error, to go inside a message: in lower case, and without the
/// `(os error N)` at their end.
pub fn error_text(error: &io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    words.to_lowercase()
}

/// The path in an environment variable. An empty variable counts as unset.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os(name)?;
    (!path.is_empty()).then(|| path.into())
}

/// The directory of the user's configs, usually `~/.config`. A user without a home has none.
pub fn config_home() -> Option<PathBuf> {
    path_variable("XDG_CONFIG_HOME").or_else(|| Some(path_variable("HOME")?.join(".config")))
}

/// Raises the soft limit on open files to the hard one. A failure leaves the old limit.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

/// The directory for what programs keep of their own for this user, by the XDG convention.
pub fn state_home() -> Option<PathBuf> {
    path_variable("XDG_STATE_HOME").or_else(|| Some(path_variable("HOME")?.join(".local/state")))
}
