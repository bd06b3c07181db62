//! The claims that running jobs hold on this node.

use std::time::Duration;

use rollcall_claims::on_node::{self, ClaimReader, FoundClaim, SOCKET_TABLE};
use rollcall_schemas::Section;
use rollcall_schemas::model::{NodeClaim, Unavailable};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};
use crate::read::user_names::UserNames;

#[derive(Default)]
pub(crate) struct Reader {
    sockets: ClaimReader,
    user_names: UserNames,
}

impl Source for Reader {
    /// The claims, oldest first, with who and what.
    type Value = Vec<NodeClaim>;
    const NAME: &'static str = Unavailable::CLAIMS;
    const NEEDED_BY: Needs = &[(&[Section::Availability], max_age::MOMENT)];
    const MIN_AGE: Duration = max_age::MOMENT;

    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        claims: &mut Vec<NodeClaim>,
    ) -> Result<(), ReadError> {
        claims.clear();
        // The table names the sockets of all users' programs, and a replay could make no use of it.
        if files.recorder().is_some() {
            return Ok(());
        }

        let mut found = read_claims(files, &mut self.sockets)?;
        found.retain(|claim| !claim.is_undecided);
        if found.is_empty() {
            return Ok(());
        }

        let uids = found.iter().filter_map(|claim| claim.uid).collect();
        self.user_names
            .update_without_waiting(&request.settings.root, uids);
        for claim in &found {
            let mut report = claim.report();
            report.user = claim.uid.map(|uid| self.user_names.name_or_number(uid));
            claims.push(report);
        }
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// The claims in the root's table of sockets. The error [is absent](ReadError::is_absent) only
/// under a root such as a capture: a running machine that hides its table may still have claims.
pub(crate) fn read_claims(
    files: &mut Files,
    sockets: &mut ClaimReader,
) -> Result<Vec<FoundClaim>, ReadError> {
    match files.reread(SOCKET_TABLE.trim_start_matches('/')) {
        Ok(table) => Ok(sockets.read_table(table)?),
        Err(error) => match error {
            ReadError::Io { cause, .. } if files.is_live() => {
                Err(on_node::ReadError::Table(cause).into())
            }
            other => Err(other),
        },
    }
}
