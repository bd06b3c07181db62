//! What a node's limits on single users leave to the user who will run the job.

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{Availability, Node, UserLimit};
use rollcall_schemas::text::Bytes;

use super::rounding::offered_cores;
use crate::request::Request;

/// The limit that binds a job on one node.
#[derive(Clone, Copy)]
pub(super) struct UserShare<'a> {
    limit: &'a UserLimit,
    /// What the user's claims hold, whether or not their load shows yet.
    claimed_cores: u32,
    claimed_bytes: u64,
}

impl<'a> UserShare<'a> {
    /// `None` if the node has no limit for the job's user.
    pub(super) fn of(node: &'a Node, request: &Request) -> Option<Self> {
        let availability = node.availability.as_deref()?;
        if availability.user_limits.is_empty() {
            return None;
        }
        let login = login_name(node);
        let name = login.or(request.user.as_ref().map(|user| &*user.name));
        let key = name.map(UserLimit::key_of);

        let find = |is_wanted: &dyn Fn(&UserLimit) -> bool| {
            availability
                .user_limits
                .iter()
                .find(|limit| is_wanted(limit))
        };
        // A daemon runs as somebody else, but an agent runs where the job will. It knows the user
        // even if the ssh config logs in under another name.
        let is_read_by_user = node.port.is_none() || node.ssh.is_some();
        let limit = find(&|limit| key.is_some() && limit.user_key == key)
            .or_else(|| find(&|limit| is_read_by_user && limit.own == Some(true)))
            .or_else(|| find(&|limit| limit.user_key.is_none()))?;
        Some(Self::with_claims(
            limit,
            limit.user_key.or(key),
            availability,
        ))
    }

    /// The claims are added up here if they name their users, since they may be newer than the
    /// node's own sums.
    fn with_claims(limit: &'a UserLimit, key: Option<u32>, availability: &Availability) -> Self {
        let mut share = Self {
            limit,
            claimed_cores: 0,
            claimed_bytes: 0,
        };
        for claim in &availability.claims {
            let name = claim.user.as_deref();
            let Some(name) = name.filter(|name| name.parse::<u32>().is_err()) else {
                share.claimed_cores = limit.claimed_cores.unwrap_or(0);
                share.claimed_bytes = limit.claimed_bytes.unwrap_or(0);
                break;
            };
            if Some(UserLimit::key_of(name)) == key {
                let cores = claim.cores.unwrap_or(0);
                let bytes = claim.memory_bytes.unwrap_or(0);
                share.claimed_cores = share.claimed_cores.saturating_add(cores);
                share.claimed_bytes = share.claimed_bytes.saturating_add(bytes);
            }
        }
        share
    }

    /// The CPUs that the user is kept to.
    pub(super) fn cpu_ids(self) -> Option<&'a IdSet> {
        self.limit.cpu_ids.as_ref()
    }

    pub(super) fn usable_cores(self) -> Option<u32> {
        self.limit.usable_cores
    }

    pub(super) fn usable_memory(self) -> Option<Bytes> {
        self.limit.usable_bytes.map(Bytes)
    }

    /// The cores that the user neither uses nor has claimed. `None` if cores are not limited.
    /// A usage that is unknown leaves nothing.
    pub(super) fn free_cores(self) -> Option<u32> {
        let usable = self.limit.usable_cores?;
        let unused = offered_cores(usable, self.limit.free_cores.unwrap_or(0.0));
        Some(unused.min(usable.saturating_sub(self.claimed_cores)))
    }

    /// As [`UserShare::free_cores`], for memory.
    pub(super) fn free_memory(self) -> Option<Bytes> {
        let unclaimed = self.limit.usable_bytes?.saturating_sub(self.claimed_bytes);
        Some(Bytes(
            unclaimed.min(self.limit.available_bytes.unwrap_or(0)),
        ))
    }
}

/// The user in a node's entry `ssh://ana@n1`.
fn login_name(node: &Node) -> Option<&str> {
    let (name, _host) = node
        .ssh
        .as_deref()?
        .strip_prefix("ssh://")?
        .rsplit_once('@')?;
    Some(name)
}
