//! The names of the users who own claims and drains.

use std::collections::{HashMap, HashSet};

use super::ledger::Ledger;
use crate::os::thread::run_blocking_within;
use crate::os::user;

/// The names of some users, by their ids.
#[derive(Default)]
pub(super) struct UserNames(HashMap<u32, String>);

impl UserNames {
    /// Looks up the owners whom `ledger` does not name, and one more user if that is given. Each is
    /// looked up once, since a look-up may ask a directory service.
    pub(super) async fn of_owners(ledger: &Ledger, also: Option<u32>) -> Self {
        let mut uids = HashSet::<u32>::from_iter(also);
        for claim in ledger.claims.iter().filter(|claim| claim.user.is_none()) {
            uids.insert(claim.uid);
        }
        for drain in ledger.drains.iter().filter(|drain| drain.user.is_none()) {
            uids.insert(drain.uid);
        }
        if uids.is_empty() {
            return Self::default();
        }
        let look_up_all = move || uids.into_iter().map(|uid| (uid, user::name(uid))).collect();
        let names = run_blocking_within(user::LOOKUP_TIMEOUT, look_up_all).await;
        Self(names.unwrap_or_default())
    }

    /// As [`owner`], without a look-up.
    pub(super) fn owner(&self, recorded_user: Option<&str>, file_uid: u32) -> String {
        match recorded_user {
            Some(name) => name.to_owned(),
            None => self.of(file_uid),
        }
    }

    /// The user's name, or else the id.
    pub(super) fn of(&self, uid: u32) -> String {
        match self.0.get(&uid) {
            Some(name) => name.clone(),
            None => uid.to_string(),
        }
    }
}

/// The user that a record names, or else the owner of its file. This blocks during the look-up.
pub(crate) fn owner(recorded_user: Option<&str>, file_uid: u32) -> String {
    match recorded_user {
        Some(name) => name.to_owned(),
        None => user::name(file_uid),
    }
}
