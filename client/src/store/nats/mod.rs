//! A store in NATS.
//!
//! All claims and drains are one value, which is changed by compare-and-set. So a claim is granted
//! only against the very ledger that it is added to.

mod operations;
mod transaction;
mod value;

pub(super) use self::operations::NatsStore;
