//! The environment variables that say where hosts and configs are.

use std::path::PathBuf;

/// The URL in `ROLLCALL_FROM`, which names the service or the NATS server to take nodes from. See
/// [`Client::from_url`](crate::Client::from_url).
pub fn service_url() -> Option<String> {
    let url = std::env::var("ROLLCALL_FROM").ok()?;
    (!url.is_empty()).then_some(url)
}

/// The node set in `ROLLCALL_HOSTS`.
pub(super) fn hosts() -> Option<String> {
    let set = std::env::var_os("ROLLCALL_HOSTS")?;
    (!set.is_empty()).then(|| set.to_string_lossy().into_owned())
}

/// The file in `ROLLCALL_CONFIG`, which takes the place of all usual configs.
pub(super) fn config_file() -> Option<PathBuf> {
    path_in("ROLLCALL_CONFIG")
}

pub(super) fn home() -> Option<PathBuf> {
    path_in("HOME")
}

/// The directory of the user's configs, usually `~/.config`.
pub(super) fn config_home() -> Option<PathBuf> {
    path_in("XDG_CONFIG_HOME").or_else(|| Some(home()?.join(".config")))
}

/// The path in a variable. An empty variable counts as unset.
fn path_in(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable)?;
    (!path.is_empty()).then(|| path.into())
}
