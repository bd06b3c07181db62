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

mod format;
mod offer;
mod placement;
mod policy;
mod rejection;
mod request;

pub use format::Format;
pub use placement::{Assignment, NoFit, Placement, map};
pub use rejection::Rejection;
pub use request::Request;
