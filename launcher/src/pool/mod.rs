//! The caller's end: one connection to each node, on which drivers open what they need.

mod byte_stream;
mod connection;
mod connections;
mod link;
mod room_request;
mod route;
mod slurm_step;

pub use self::byte_stream::{ByteStream, StreamGuard};
pub(crate) use self::connection::{Connection, Handle, RequestSender};
pub use self::connections::Pool;
pub(crate) use self::link::{HandleEvent, HandleKind, Loss};
pub use self::room_request::RoomRequest;
pub use self::route::Route;
pub use self::slurm_step::SlurmStep;
