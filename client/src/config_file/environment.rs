//! The environment variables that say where hosts and configs are.

use std::path::PathBuf;

use rollcall_support::os::path_variable;

/// The URL in `ROLLCALL_FROM`, which names the service or the NATS server to take nodes from. See
/// [`Client::from_url`](crate::Client::from_url).
pub fn service_url() -> Option<String> {
    let url = std::env::var("ROLLCALL_FROM").ok()?;
    (!url.is_empty()).then_some(url)
}

/// The node set in `ROLLCALL_HOSTS`.
pub(crate) fn hosts() -> Option<String> {
    let set = std::env::var_os("ROLLCALL_HOSTS")?;
    (!set.is_empty()).then(|| set.to_string_lossy().into_owned())
}

/// The file in `ROLLCALL_CONFIG`, which takes the place of all usual configs.
pub(super) fn config_file() -> Option<PathBuf> {
    path_variable("ROLLCALL_CONFIG")
}

pub(super) fn home() -> Option<PathBuf> {
    path_variable("HOME")
}
