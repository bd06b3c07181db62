//! Helps to word hints whose commands work as they are printed, and to give a hint only once.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::time::Duration;

use rollcall_client::model::Node;
use rollcall_schemas::DEFAULT_PORT;
use rollcall_schemas::nodeset::fold;
use rollcall_support::os::state_home;
use sha2::{Digest, Sha256};

/// A home that takes longer than this may hang. The hint is then given again.
const HOME_TIMEOUT: Duration = Duration::from_millis(200);

/// `word` as a shell must be given it.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), Into::into)
}

/// A flag and its value, after a space.
pub fn flag(name: &str, value: &str) -> String {
    format!(" {name} {}", quoted(value))
}

/// A node set that asks `nodes` in the way in which they have been asked.
pub fn node_set<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    // A name with a colon is not folded, so that of the scheme is left out meanwhile.
    let entries = nodes
        .into_iter()
        .map(|node| entry(node).replace("://", "//"));
    let entries: Vec<String> = entries.collect();
    fold(entries.iter().map(String::as_str)).replace("//", "://")
}

fn entry(node: &Node) -> String {
    let name = node.reachable_name();
    let scheme = if node.tls == Some(true) { "tls" } else { "tcp" };
    match (&node.ssh, node.port) {
        (Some(entry), _) => entry.clone(),
        (None, None) => format!("local://{name}"),
        (None, Some(port)) if port == u32::from(DEFAULT_PORT) && scheme == "tcp" => name.into(),
        (None, Some(port)) if name.contains(':') => format!("{scheme}://[{name}]:{port}"),
        (None, Some(port)) => format!("{scheme}://{name}:{port}"),
    }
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
