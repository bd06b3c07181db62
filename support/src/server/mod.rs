//! What the daemon and the service share as servers: addresses, and guards against their clients.

mod address;
mod complaint_log;
mod unadmitted;

pub use address::{AddressError, is_own_host, parse_address};
pub use complaint_log::ComplaintLog;
pub use unadmitted::{ConnectionPermit, UnadmittedConnections};
