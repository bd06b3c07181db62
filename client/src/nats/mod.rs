//! Many collectors share one view through the key-value store of NATS JetStream, which does all the
//! replication.

mod bucket;
mod connection;
mod error;
mod packing;
pub(crate) mod page;
mod view;

pub(crate) use self::bucket::Bucket;
pub(crate) use self::connection::{EXCHANGE_TIMEOUT, Nats};
pub use self::error::{NatsError, ServerError};
pub(crate) use self::packing::{pack, unpack};
pub(crate) use self::view::NatsView;
