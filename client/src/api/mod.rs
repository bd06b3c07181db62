//! The HTTP interface of `rollcall serve`: routes, queries, bodies, replies and refusals.
//!
//! The service and its client both use these types, so the two cannot drift apart. Clusters run
//! mixed versions, so no name on the wire may change. `service/openapi.json` describes the same
//! interface for other clients.

mod body;
mod query;
mod refusal;
mod reply;
mod route;

pub use self::body::{
    Assigned, ClaimBody, ConfirmBody, DrainBody, JsonObject, LeaseError, MapBody, RequestFields,
    ResumeBody,
};
pub use self::query::{Extra, Parameter, Query, QueryError, ViewFormat};
pub use self::refusal::{Refusal, RefusalCode, RefusalReply};
pub use self::reply::{ClaimIdReply, ClaimsReply, DrainsReply, NodeNamesReply, PlacementReply};
pub use self::route::Route;

/// The port of a service whose address names none.
pub const DEFAULT_PORT: u16 = 7888;

/// The header by which our own client shows that it is no browser. A web page cannot set a header
/// that starts with `Sec-`, so the service answers such a request under any host name.
pub const CLIENT_HEADER: &str = "sec-rollcall";
