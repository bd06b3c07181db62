//! The claims of running jobs, which the node's kernel holds.
//!
//! A claim is a few listening Unix sockets in the abstract namespace, and their names spell out
//! what it holds. That gives it these properties, with no root, file or daemon:
//!
//! - It lasts exactly as long as some process has the sockets open. The job's processes inherit
//!   them, so it ends with the job, and after a reboot.
//! - Every user reads the names in `/proc/net/unix`, also while the holder is stopped or hangs.
//! - The kernel tells who listens on a socket, so nobody can claim in another's name. Nor can
//!   anybody rename or close another's socket.
//!
//! There is no lock, so there is no lock holder to wait for. A bidder first publishes its claim and
//! then reads all others. Of two that race, at least one therefore sees the other, and [`judge`]
//! says which of them gives way.

mod contest;
mod held;
mod names;
mod reader;
mod record;
mod waiting;

pub use self::contest::{Bid, Ceiling, Judgement, judge};
pub use self::held::{ClaimSockets, HeldClaim, PublishError};
pub use self::reader::{ClaimReader, ReadError, SOCKET_TABLE};
pub use self::record::{FoundClaim, Terms};
pub use self::waiting::{WaitMark, Waiter};
