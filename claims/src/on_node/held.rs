//! The holder's side of a claim.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::Arc;

use rollcall_support::os::error_text;
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, accept_with, bind, listen, socket_with,
};

use super::names::{Names, SpellingError};
use super::record::{Terms, uptime_ms};

/// The job inherits the sockets, and a shell script may use the descriptors below this for itself.
const LOWEST_DESCRIPTOR: i32 = 10;
/// How many readers can learn the claim's user while nobody accepts. The kernel may lower it.
const BACKLOG: i32 = 4096;

/// Why a claim could not be published.
#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("the claim cannot be written: {0}")]
    Spelling(#[from] SpellingError),
    #[error("the claim cannot be held: {}", error_text(.0))]
    Socket(#[from] io::Error),
}

/// A claim that every user of this node can see. It ends when this and all its
/// [`ClaimSockets`] have been dropped, and each process that has inherited those has ended.
#[derive(Debug)]
pub struct HeldClaim {
    // The marks come last, so that a claim which is given up never looks as if its job had started.
    sockets: ClaimSockets,
    pending_mark: Option<OwnedFd>,
    undecided_mark: Option<OwnedFd>,
}

impl HeldClaim {
    /// Publishes a claim that is undecided and pending. The caller must then read the others, and
    /// [`judge`](super::judge) whether it may stay.
    pub fn publish(terms: &Terms, ticket: u64) -> Result<Self, PublishError> {
        let names = Names::new(terms, uptime_ms())?;
        let undecided_mark = listen_on(&names.of_undecided())?;
        let pending_mark = listen_on(&names.of_pending(ticket))?;
        let sockets = names.of_terms.iter().map(|name| listen_on(name));
        Ok(Self {
            sockets: ClaimSockets(sockets.collect::<io::Result<_>>()?),
            pending_mark: Some(pending_mark),
            undecided_mark: Some(undecided_mark),
        })
    }

    /// Tells others that there is room for the claim.
    pub fn mark_won(&mut self) {
        self.undecided_mark = None;
    }

    /// Tells others that the job has all its nodes, so that they need not wait for it to give up.
    pub fn mark_started(&mut self) {
        self.pending_mark = None;
    }

    pub fn sockets(&self) -> ClaimSockets {
        self.sockets.clone()
    }

    /// Closes the connections by which readers have learnt the claim's user, to make room for more.
    /// It does not block.
    pub fn clear_backlog(&self) {
        for socket in self.sockets.0.iter().chain(&self.pending_mark) {
            // The bound keeps a reader that connects without pause from holding this process up.
            for _ in 0..BACKLOG {
                if accept_with(socket, SocketFlags::CLOEXEC).is_err() {
                    break;
                }
            }
        }
    }
}

/// The sockets that keep a claim alive. The default is none.
#[derive(Debug, Clone, Default)]
pub struct ClaimSockets(Arc<[OwnedFd]>);

impl ClaimSockets {
    /// Starts a child that inherits the sockets. No other thread may start a child meanwhile, or
    /// that would inherit them too.
    ///
    /// A hook between fork and exec would not have that limit. But it would rule out `posix_spawn`,
    /// which is quicker, and which does not hand a file that is no program to a shell.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let child = self
            .set_flags(FdFlags::empty())
            .and_then(|()| command.spawn());
        self.set_flags(FdFlags::CLOEXEC)?;
        child
    }

    fn set_flags(&self, flags: FdFlags) -> io::Result<()> {
        for socket in self.0.iter() {
            fcntl_setfd(socket, flags)?;
        }
        Ok(())
    }
}

/// A stream socket that never blocks, and that children do not inherit unless they are meant to.
pub(super) fn new_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    Ok(socket)
}

pub(super) fn listen_on(name: &str) -> io::Result<OwnedFd> {
    let socket = fcntl_dupfd_cloexec(new_socket()?, LOWEST_DESCRIPTOR)?;
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
    bind(&socket, &address)?;
    listen(&socket, BACKLOG)?;
    Ok(socket)
}
