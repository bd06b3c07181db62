//! Gives documents to clients: the sockets, who may ask, the text protocol, and HTTP.

mod access;
mod alarm;
mod backend;
mod conversation;
mod http;
mod listen;
mod outbox;
mod server;
mod session;

pub use listen::{Listeners, StartError, check_authority};
pub use server::Server;
