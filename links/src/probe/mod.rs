//! The two ends of a test in one direction. Both block.

mod protocol;
mod receiver;
mod sender;
mod socket;

pub use self::protocol::Token;
pub use self::receiver::Receiver;
pub use self::sender::{SendError, send};
