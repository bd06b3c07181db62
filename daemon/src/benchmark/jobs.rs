//! Tells a benchmark of a job by its claim, which is there before the job's load is.

use std::path::Path;

use rollcall_claims::on_node::{ClaimReader, FoundClaim};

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
        Ok(!self.claims()?.is_empty())
    }

    /// Whether any job holds a claim on the GPU with this UUID, or is bidding for one.
    pub(super) fn is_gpu_claimed(&mut self, uuid: &str) -> Result<bool, ClaimsUnknown> {
        let claims = self.claims()?;
        let mut uuids = claims.iter().flat_map(|claim| &claim.terms.gpus);
        Ok(uuids.any(|claimed| claimed == uuid))
    }

    fn claims(&mut self) -> Result<Vec<FoundClaim>, ClaimsUnknown> {
        match read_claims(&mut self.files, &mut self.sockets) {
            Ok(claims) => Ok(claims),
            Err(error) if error.is_absent() => Ok(Vec::new()),
            Err(error) => Err(ClaimsUnknown(error)),
        }
    }
}
