//! Looks up users and their groups.

use std::time::Duration;

use nix::unistd::{Group, User, getegid, geteuid, getgroups};

use super::thread::run_blocking_within;

/// How long a look-up may take. A directory service may never answer.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A user, as the nodes that admit only some users need to know them.
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
}

/// The user who runs this process, or `None` if the look-up fails or times out.
pub(crate) async fn current() -> Option<Account> {
    run_blocking_within(LOOKUP_TIMEOUT, look_up_current).await?
}

/// The name of the user with this id, or else the id. It blocks while the system looks it up.
pub fn name(uid: u32) -> String {
    match User::from_uid(uid.into()) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => uid.to_string(),
    }
}

fn look_up_current() -> Option<Account> {
    let mut group_ids = getgroups().unwrap_or_default();
    group_ids.push(getegid());
    let groups = group_ids
        .into_iter()
        .filter_map(|id| Group::from_gid(id).ok()?)
        .map(|group| group.name)
        .collect();

    let name = match User::from_uid(geteuid()).ok()? {
        Some(user) => user.name,
        // In a container, a user often has an id and no name.
        None => geteuid().to_string(),
    };
    Some(Account { name, groups })
}
