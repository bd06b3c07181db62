//! The sender opens a connection for each part of a test. It starts each with the test's token, and a
//! byte that says whether the receiver should echo what follows or drop it.

/// What only the two ends of a test know, from their caller.
pub type Token = [u8; 16];

pub(super) const ECHO: u8 = b'E';
pub(super) const DROP: u8 = b'D';
pub(super) const BUFFER_BYTES: usize = 256 << 10;
