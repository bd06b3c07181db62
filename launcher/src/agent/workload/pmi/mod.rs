//! Serves version 1 of the Process Management Interface, through which the ranks of MPICH and its
//! relatives join into one job. Flux's RFC 13 specifies it.
//!
//! Each rank inherits a socket, on which it sends one line and waits for one line in answer.

mod exchange;
mod request;
mod server;

pub(super) use self::server::PmiServer;
