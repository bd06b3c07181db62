//! The caller's and the node's end of a conversation about the node's spool.

mod caller;
mod channel;
mod protocol;
mod server;
mod target;

pub use self::caller::{Fetched, NodeSpool};
pub use self::channel::Channel;
pub use self::protocol::Inventory;
pub use self::server::serve;
pub use self::target::{Conflict, Target};
