//! Hosts, lists of them, and the node sets and files from which lists are read. It does no I/O.

mod error;
mod evaluate;
mod file;
mod groups;
mod host;
mod labels;
mod list;

pub use self::error::HostError;
pub use self::file::{HostFile, HostFormat, ReadInclude};
pub use self::groups::Groups;
pub use self::host::Host;
pub(crate) use self::host::HostKey;
pub(crate) use self::labels::Labels;
pub use self::list::HostList;
