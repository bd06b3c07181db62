//! The limits that systemd sets on each user, through the cgroup `user-UID.slice`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{Unavailable, UnavailableCode};

use super::cpuset;
use super::drop_ins::{DeclaredLimits, uid_of_slice};
use super::limit::Limits;
use super::locate::{Chain, Locator};
use super::memory::MemoryMeter;
use super::quota::{Quota, QuotaMeter};
use crate::read::files::{Files, ReadError};
use crate::read::user_names::UserNames;

/// The most users who are listed with their limits. Each costs three reads at every sample.
const MAX_USERS: usize = 2000;
/// The most slices that are searched for limits.
const MAX_SLICES: usize = 50_000;

/// One user's limits, and their usage at one sample.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct UserSlice {
    /// `None` stands for all users who are not listed.
    pub(crate) user: Option<SliceUser>,
    pub(crate) limits: Limits,
    /// Whether the cgroup exists. If not, the user runs nothing.
    pub(crate) is_logged_in: bool,
    pub(crate) quota: Option<Quota>,
    /// What the limit on memory leaves, if the user is logged in and the usage is known.
    pub(crate) headroom_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SliceUser {
    pub(crate) uid: u32,
    /// The id stands in while no name is known.
    pub(crate) name: String,
    /// Whether this process runs in the user's slice.
    pub(crate) is_own: bool,
}

/// The users' limits, and where to read their usage. It is empty if no user has a limit.
#[derive(Default)]
pub(super) struct UserMeters {
    by_uid: BTreeMap<u32, UserMeter>,
    of_other_users: Option<Limits>,
    own_uid: Option<u32>,
    /// Why the limits of users who are not logged in may be incomplete.
    drop_ins_gap: Option<Unavailable>,
}

#[derive(Default)]
struct UserMeter {
    limits: Limits,
    /// One of the slice's directories, if the user was logged in.
    directory: Option<String>,
    quota: Option<QuotaMeter>,
    memory: Option<MemoryMeter>,
}

/// The chains that end in `user.slice`, for each controller that the machine has.
pub(super) struct Chains<'a> {
    pub(super) cpuset: Option<&'a Chain>,
    pub(super) cpu: Option<&'a Chain>,
    pub(super) accounting: Option<&'a Chain>,
    pub(super) memory: Option<&'a Chain>,
}

impl UserMeters {
    /// `cpus_of_all` is the cpuset of `user.slice`, which a user's must be narrower than to count.
    pub(super) fn find(
        files: &mut Files,
        locator: &Locator,
        chains: &Chains<'_>,
        cpus_of_all: Option<&IdSet>,
    ) -> Result<Self, ReadError> {
        let declared = DeclaredLimits::read(files);
        let logged_in = slice_directories(files, chains);
        if logged_in.len() > MAX_SLICES {
            return Err(ReadError::TooManyUsers(MAX_SLICES));
        }

        let mut by_uid = BTreeMap::new();
        for (uid, limits) in declared.by_uid {
            let meter = UserMeter {
                limits,
                ..UserMeter::default()
            };
            by_uid.insert(uid, meter);
        }
        // Where the cgroup exists, the kernel's word holds.
        for (uid, directory) in logged_in {
            let mut meter = UserMeter::find(files, chains, uid)?;
            meter
                .limits
                .cpus
                .take_if(|cpus| Some(&*cpus) == cpus_of_all);
            meter.directory = Some(directory);
            by_uid.insert(uid, meter);
        }

        let unlimited = Limits::default();
        let of_other_users = Some(declared.of_other_users).filter(|limits| *limits != unlimited);
        if of_other_users.is_none() {
            by_uid.retain(|_, meter| meter.limits != unlimited);
        }
        if by_uid.len() > MAX_USERS {
            return Err(ReadError::TooManyUsers(MAX_USERS));
        }
        let drop_ins_gap = declared
            .unreadable
            .map(|error| error.gap(Unavailable::USER_DROP_INS));
        Ok(Self {
            drop_ins_gap,
            by_uid,
            of_other_users,
            own_uid: locator.own_user_slice().and_then(uid_of_slice),
        })
    }

    /// Whether [`UserMeters::sample`] has anything to read or to look up.
    pub(super) fn has_users(&self) -> bool {
        !self.by_uid.is_empty()
    }

    /// What is missing from the limits that were found.
    pub(super) fn gap(&self, names: &UserNames) -> Option<Unavailable> {
        // Clients find their limits by their names, so they must wait while one is looked up.
        if self.by_uid.keys().any(|uid| !names.has_answer_for(*uid)) {
            let reason = "the names of users are being looked up";
            let code = UnavailableCode::Pending;
            return Some(Unavailable::new(Unavailable::USER_LIMITS, code, reason));
        }
        self.drop_ins_gap.clone()
    }

    /// If [`UserMeters::has_users`], this must be called in a pass that may block.
    pub(super) fn sample(
        &self,
        files: &mut Files,
        root: &Path,
        names: &mut UserNames,
    ) -> Vec<UserSlice> {
        if self.has_users() {
            names.update(root, self.by_uid.keys().copied().collect::<BTreeSet<u32>>());
        }

        let mut slices = Vec::new();
        for (&uid, meter) in &self.by_uid {
            let mut slice = meter.sample(files);
            slice.user = Some(SliceUser {
                uid,
                name: names.name_or_number(uid),
                is_own: self.own_uid == Some(uid),
            });
            slices.push(slice);
        }
        if let Some(limits) = &self.of_other_users {
            slices.push(UserSlice {
                limits: limits.clone(),
                ..UserSlice::default()
            });
        }
        slices
    }
}

impl UserMeter {
    fn find(files: &mut Files, chains: &Chains<'_>, uid: u32) -> Result<Self, ReadError> {
        let name = format!("user-{uid}.slice");
        let mut meter = Self::default();
        if let Some(chain) = chains.cpuset {
            meter.limits.cpus = cpuset::read_innermost(files, &chain.child(&name), "cpus")?;
        }
        if let Some(chain) = chains.cpu {
            let own = chain.child(&name);
            let accounting = chains.accounting.map(|chain| chain.child(&name));
            meter.quota = QuotaMeter::find(files, &own, &own.levels[0], accounting.as_ref())?;
            meter.limits.quota_cpus = meter.quota.as_ref().map(|quota| quota.cpus);
        }
        if let Some(chain) = chains.memory {
            let own = chain.child(&name);
            meter.memory = MemoryMeter::find(files, &own, &own.innermost_directory())?;
            meter.limits.memory_bytes = meter.memory.as_ref().map(|memory| memory.limit_bytes);
        }
        Ok(meter)
    }

    fn sample(&self, files: &mut Files) -> UserSlice {
        let mut slice = UserSlice {
            limits: self.limits.clone(),
            ..UserSlice::default()
        };
        slice.quota = self.quota.as_ref().map(|meter| meter.sample(files));
        slice.headroom_bytes = self
            .memory
            .as_ref()
            .and_then(|meter| meter.headroom_bytes(files));
        // A login node has hundreds of users, whose files must not all stay open.
        files.close_kept();
        // The user may have logged out since the search.
        slice.is_logged_in = self
            .directory
            .as_ref()
            .is_some_and(|path| files.exists(path));
        slice
    }
}

/// The users who have a cgroup now, each with one of its directories.
fn slice_directories(files: &Files, chains: &Chains<'_>) -> BTreeMap<u32, String> {
    let all_chains = [chains.memory, chains.cpu, chains.cpuset]
        .into_iter()
        .flatten();
    let parents: BTreeSet<String> = all_chains.map(Chain::innermost_directory).collect();

    let mut directories = BTreeMap::new();
    for parent in parents {
        for name in files.list(&parent, |_| true).unwrap_or_default() {
            if let Some(uid) = uid_of_slice(&name) {
                directories.insert(uid, format!("{parent}/{name}"));
            }
        }
    }
    directories
}
