//! Gives documents to clients: the sockets, who may ask, the text protocol, and HTTP.
//!
//! `server` accepts a client, `connection` admits or refuses it, and `conversation` reads its
//! lines. `session` decides what each line means, unless the first is a request for `http`.

mod access;
mod alarm;
mod connection;
mod conversation;
mod http;
mod listen;
mod outbox;
mod server;
mod session;
mod state;

pub use listen::{Listeners, StartError, check_authority, check_settings};
pub use server::Server;
