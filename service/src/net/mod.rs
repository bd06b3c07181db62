//! Listeners and connections, which carry requests to the routes.

mod connection;
mod listener;
mod write_timeout;

pub(crate) use self::listener::Listener;
