//! The directory on this machine for a user's ssh sockets, their locks, and the program's hash.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A socket's path has 107 bytes, of which ssh and this crate add up to 75.
const MAX_PATH_BYTES: usize = 32;

/// A directory that only this user can enter, which is created if need be. Without one, logins
/// still work, but share nothing.
pub(crate) fn find() -> Option<PathBuf> {
    let uid = nix::unistd::geteuid().as_raw();
    let mut candidates = Vec::new();
    if let Some(base) = std::env::var_os("XDG_RUNTIME_DIR") {
        candidates.push(Path::new(&base).join("rollcall"));
    }
    candidates.push(format!("/tmp/rollcall-{uid}").into());

    for path in candidates {
        if !suits_a_control_path(&path) {
            continue;
        }
        // It may exist already. Either way, the check that follows decides.
        let _ = DirBuilder::new().mode(0o700).create(&path);
        if is_private_directory(&path, uid) {
            return Some(path);
        }
    }
    None
}

/// Whether ssh takes `path` as it is. It would interpret a space, a quote or a percent sign.
fn suits_a_control_path(path: &Path) -> bool {
    let Some(text) = path.to_str() else {
        return false;
    };
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    path.is_absolute() && text.len() <= MAX_PATH_BYTES && is_plain
}

/// A link does not count, since under /tmp another user may have made it.
fn is_private_directory(path: &Path, uid: u32) -> bool {
    let Ok(metadata) = path.symlink_metadata() else {
        return false;
    };
    metadata.is_dir() && metadata.uid() == uid && metadata.mode() & 0o077 == 0
}
