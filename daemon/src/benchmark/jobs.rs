//! Tells a benchmark of a job by its claim, which is there before the job's load is.

use std::path::Path;

use rollcall_claims::on_node::ClaimReader;

use crate::read::files::{Files, ReadError};
use crate::read::sources::claims::read_claims;

#[derive(Debug, thiserror::Error)]
#[error("the node's claims cannot be read, so it may not be idle")]
pub(super) struct ClaimsUnknown(#[source] ReadError);

pub(super) struct JobWatch {
    files: Files,
    sockets: ClaimReader,
}

impl JobWatch {
    pub(super) fn new(root: &Path) -> Self {
        let mut files = Files::new(root);
        files.begin(true);
        Self {
            files,
            sockets: ClaimReader::default(),
        }
    }

    /// Whether any job holds a claim on the node, or is bidding for one.
    pub(super) fn is_node_claimed(&mut self) -> Result<bool, ClaimsUnknown> {
        match read_claims(&mut self.files, &mut self.sockets) {
            Ok(claims) => Ok(!claims.is_empty()),
            Err(error) if error.is_absent() => Ok(false),
            Err(error) => Err(ClaimsUnknown(error)),
        }
    }
}
