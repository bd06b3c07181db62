//! The link to one node's daemon: finding it, connecting to it, and what can go wrong.

mod connection;
pub(crate) mod descriptors;
mod dial;
mod fault;

pub(crate) use self::connection::Connection;
pub(crate) use self::dial::resolve;
pub(crate) use self::fault::LinkFault;
