//! Turns a view of a cluster and a request into a placement, or into a reason for each node.
//!
//! [`map`] is pure: it asks nobody and changes nothing, and one request gives one answer.
//!
//! ```
//! use rollcall_mapper::{Format, Request, map};
//! use rollcall_schemas::model::Cluster;
//!
//! let cluster = Cluster::from_xml(br#"<cluster><node name="n1" state="up">
//!     <capability><cpu usable_cores="8"/></capability>
//!     <availability><cpu free_cores="5.9"/></availability>
//! </node></cluster>"#)?;
//! let mut hostfile = Vec::new();
//! map(&cluster, &Request::new(3).cores(2))?.write(Format::OpenMpi, &mut hostfile)?;
//! assert_eq!(hostfile, b"n1 slots=3\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cores;
mod cost;
mod expression;
mod filter;
mod format;
mod gpus;
mod mapping;
mod offer;
mod placement;
mod policy;
mod rejection;
mod request;
mod request_json;
mod scheduler;
mod shape;
mod transfer;

pub use expression::{Expression, ExpressionError};
pub use format::{Format, FormatError};
pub use mapping::{map, map_with};
pub use placement::{Assignment, MapError, NoFit, Placement};
pub use policy::{Bound, Policy};
pub use rejection::Rejection;
pub use request::Request;
pub use request_json::RequestError;
pub use scheduler::{Offer, Scheduler};
pub use shape::{Shape, ShapeError};
