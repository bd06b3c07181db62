//! Mutual TLS 1.3, for clients and servers.
//!
//! Each end keeps three files in one directory: `ca.pem` with the authorities that it trusts,
//! `cert.pem` with its own certificate, and `key.pem` with its private key.

mod certificates;
mod credentials;
mod error;
mod pem;
mod transport;

pub use self::certificates::Tls;
pub use self::error::TlsError;
// Only Rollcall's own crates make connections. The module says why these are not promised.
#[doc(hidden)]
pub use self::transport::{Certified, ClientStream, ServerStream, Trust, Unaccepted};
