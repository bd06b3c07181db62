//! The two ends of a test in one direction. Both block.
//!
//! The sender opens a connection for each part of the test. It starts each with the test's token,
//! and a byte that says whether the receiver should echo what follows or drop it.

mod receiver;
mod sender;
mod socket;

pub use self::receiver::Receiver;
pub use self::sender::{SendError, send};

/// What only the two ends of a test know, from their caller.
pub type Token = [u8; 16];

const ECHO: u8 = b'E';
const DROP: u8 = b'D';
const BUFFER_BYTES: usize = 256 << 10;
