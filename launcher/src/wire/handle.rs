//! The numbers by which a caller and an agent tell what is open between them.

use serde::{Deserialize, Serialize};

/// Names a byte stream, a claim or a task on one connection. No number is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct HandleId(pub(crate) u64);
