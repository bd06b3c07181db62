//! Opens a cluster, and changes its hosts.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use rollcall_client::{Client, Error, blocking};

use crate::boundary::{Status, free, give, guard, needed, optional_text, text};

/// A flag of rollcall_open: stay connected to the nodes, so that each call answers at once.
pub const ROLLCALL_LIVE: u32 = 1;

/// A set of nodes, and the way to ask them. Give it back with rollcall_close.
pub struct Cluster(blocking::Client);

pub fn client(cluster: Option<&Cluster>) -> Result<&blocking::Client, Error> {
    Ok(&needed(cluster, "the cluster")?.0)
}

/// Opens `nodes`: a node set such as "n[01-16]" or "ssh://gpu[1-4]", a service's URL, or "" for no node yet. NULL is
/// the nodes that the command `rollcall` would ask. `flags` is 0 or ROLLCALL_LIVE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_open(
    nodes: *const c_char,
    flags: u32,
    cluster: Option<&mut MaybeUninit<Option<Box<Cluster>>>>,
) -> Status {
    give(cluster, || {
        // SAFETY: the header asks for a string.
        let nodes = unsafe { optional_text(nodes, "the node set") }?;
        let client = blocking::Client::new(nodes.map_or_else(Client::usual, Client::open)?)?;
        match flags {
            0 => Ok(Cluster(client)),
            ROLLCALL_LIVE => client.live().map(Cluster),
            _ => Err(Error::Usage(format!(
                "{flags} holds a flag that this version does not know"
            ))),
        }
    })
}

/// Closes its connections. Its claims go on until they are released.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_close(cluster: Option<Box<Cluster>>) {
    free(cluster);
}

/// Adds a node set to a cluster that was opened with one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_add_hosts(
    cluster: Option<&Cluster>,
    nodes: *const c_char,
) -> Status {
    // SAFETY: the header asks for a string.
    guard(|| {
        client(cluster)?.add_hosts(&Client::hosts_named(unsafe {
            text(nodes, "the node set")
        }?)?)
    })
}

/// Takes a node set out of a cluster that was opened with one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_remove_hosts(
    cluster: Option<&Cluster>,
    nodes: *const c_char,
) -> Status {
    // SAFETY: the header asks for a string.
    guard(|| {
        client(cluster)?.remove_hosts(&Client::hosts_named(unsafe {
            text(nodes, "the node set")
        }?)?)
    })
}

/// How long the nodes have to answer, as `--timeout`. A live cluster connects anew.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_set_timeout(cluster: Option<&Cluster>, seconds: f64) -> Status {
    guard(|| client(cluster)?.set_timeout(blocking::seconds(seconds)?))
}

/// How long a map or a claim asks again while its request does not fit now, as `--wait`. The default is 0.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_set_wait(cluster: Option<&Cluster>, seconds: f64) -> Status {
    guard(|| {
        let time = blocking::seconds(seconds)?;
        client(cluster).map(|client| client.adjust(|it| it.wait(time)))
    })
}
