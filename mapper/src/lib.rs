//! Turns a view of a cluster and a request into a placement, or into a reason for each node.
//!
//! [`map`] is pure: it contacts no node and changes nothing, and the same request on the same
//! cluster gives the same answer.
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

// The modules stand on floors. Each imports only from those that are named before it:
//
// - `expression`: the language of `--where` and `--rank`.
// - `speed`: how fast a node and a GPU are, by their benchmarks.
// - `gpu`: how good each free GPU is, and which of a node's GPUs a job should get.
// - `policy`: the ways to share ranks among nodes that have room.
// - `request`: what a job needs, how it is read from flags and JSON, and how it is checked.
// - `placement`: the answer, which is a placement or a refusal.
// - `fit`: whether one node suits a request, and how many ranks it can take.
// - `format`: the files in which other tools take a placement.
// - `scheduler`: a caller's own replacement for a policy.
// - `mapping`: the steps from a cluster and a request to the answer.
mod expression;
mod fit;
mod format;
mod gpu;
mod mapping;
mod network;
mod nodes;
mod placement;
mod policy;
mod request;
mod scheduler;
mod speed;

pub use expression::{Expression, ExpressionError};
pub use format::{Format, FormatError};
pub use mapping::{map, map_with};
pub use network::{Network, NetworkError};
pub use placement::{Assignment, MapError, NoFit, Placement, Rejection};
pub use policy::Policy;
pub use request::{Request, RequestError, RequestErrorKind, Shape, ShapeError};
pub use scheduler::{Offer, Scheduler};
pub use speed::Bound;

// A placement as it travels between `rollcall serve` and its client. What is promised is the JSON,
// and not these types.
#[doc(hidden)]
pub use placement::{WireError, WirePlacement};

// What the client needs in order to claim and start a placement. It is no promise to others.
#[doc(hidden)]
pub use {
    fit::{ClaimCeiling, weight::weigh},
    mapping::{Reasons, map_shared, repeat},
    placement::{GpuSelection, addresses_among},
};
