//! Helps to word hints whose commands work as they are printed, and to give a hint only once.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::time::Duration;

pub use rollcall_client::overview::{node_set, quoted};
use rollcall_support::os::state_home;
use sha2::{Digest, Sha256};

/// A home that takes longer than this may hang. The hint is then given again.
const HOME_TIMEOUT: Duration = Duration::from_millis(200);

/// A flag and its value, after a space.
pub fn flag(name: &str, value: &str) -> String {
    format!(" {name} {}", quoted(value))
}

/// Whether this user has yet to be given `hint`, which from now on counts as given.
pub fn is_new(hint: &str) -> bool {
    let name = format!("{:x}", Sha256::digest(hint));
    let (sender, outcome) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || sender.send(mark_as_given(&name[..16])));
    match outcome.recv_timeout(HOME_TIMEOUT) {
        Ok(Err(error)) => error.kind() != ErrorKind::AlreadyExists,
        _ => true,
    }
}

fn mark_as_given(name: &str) -> io::Result<()> {
    let directory = state_home()
        .ok_or(ErrorKind::NotFound)?
        .join("rollcall/hints");
    fs::create_dir_all(&directory).map_err(io::Error::other)?;
    File::create_new(directory.join(name))?;
    Ok(())
}
