//! Opens a cluster, and changes its hosts.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use rollcall_client::{Client, Error, blocking};
use rollcall_support::text::duration_from_seconds;

use crate::boundary::{
    Status, create, free, non_null, optional_str, required_str, status_of, usage_error,
};

/// A flag of rollcall_open: stay connected to the nodes, so that each call answers at once.
pub const ROLLCALL_LIVE: u32 = 1;

/// A set of nodes, and the way to ask them. Give it back with rollcall_close.
pub struct Cluster(blocking::Client);

pub fn client(cluster: Option<&Cluster>) -> Result<&blocking::Client, Error> {
    Ok(&non_null(cluster, "the cluster")?.0)
}

fn duration(seconds: f64) -> Result<Duration, Error> {
    duration_from_seconds(seconds).map_err(usage_error)
}

/// Opens `nodes`, which is a node set such as "n[01-16]" or "ssh://gpu[1-4]", a service's URL, or
/// "" for no node yet. NULL stands for the nodes that the command `rollcall` would ask. `flags` is
/// 0 or ROLLCALL_LIVE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_open(
    nodes: *const c_char,
    flags: u32,
    cluster: Option<&mut MaybeUninit<Option<Box<Cluster>>>>,
) -> Status {
    create(cluster, || {
        // SAFETY: the header asks for a string.
        let nodes = unsafe { optional_str(nodes, "the node set") }?;
        let client = match nodes {
            Some(nodes) => Client::open(nodes)?,
            None => Client::usual()?,
        };
        let client = blocking::Client::new(client)?;
        match flags {
            0 => Ok(Cluster(client)),
            ROLLCALL_LIVE => client.live().map(Cluster),
            _ => Err(Error::Usage(format!(
                "{flags} holds a flag that this version does not know"
            ))),
        }
    })
}

/// Closes the cluster's connections, and frees it. Its claims go on until they are released.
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
    status_of(|| {
        let client = client(cluster)?;
        // SAFETY: the header asks for a string.
        let nodes = unsafe { required_str(nodes, "the node set") }?;
        client.add_hosts(&Client::hosts_named(nodes)?)
    })
}

/// Takes a node set out of a cluster that was opened with one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_remove_hosts(
    cluster: Option<&Cluster>,
    nodes: *const c_char,
) -> Status {
    status_of(|| {
        let client = client(cluster)?;
        // SAFETY: the header asks for a string.
        let nodes = unsafe { required_str(nodes, "the node set") }?;
        client.remove_hosts(&Client::hosts_named(nodes)?)
    })
}

/// Sets how long the nodes have to answer, as `--timeout` does. A live cluster connects anew.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_set_timeout(cluster: Option<&Cluster>, seconds: f64) -> Status {
    status_of(|| client(cluster)?.set_timeout(duration(seconds)?))
}

/// Sets how long a map or a claim keeps trying while its request does not fit now, as `--wait`
/// does. The default is 0.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_set_wait(cluster: Option<&Cluster>, seconds: f64) -> Status {
    status_of(|| {
        let time = duration(seconds)?;
        client(cluster)?.adjust(|client| client.wait(time));
        Ok(())
    })
}
