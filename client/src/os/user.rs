//! Who is asking, for the nodes that admit only some.

use std::time::Duration;

use nix::unistd::{Group, User, getegid, geteuid, getgroups};

/// A directory service may never answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// The name and the groups of this process's user.
pub(crate) async fn current() -> Option<(String, Vec<String>)> {
    crate::aside::aside(PATIENCE, look_up).await?
}

/// The name of the user with this id, or else the id. It blocks while the system looks it up.
pub fn name(uid: u32) -> String {
    User::from_uid(uid.into())
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}

fn look_up() -> Option<(String, Vec<String>)> {
    let ids = getgroups()
        .unwrap_or_default()
        .into_iter()
        .chain([getegid()]);
    let groups = ids
        .filter_map(|id| Group::from_gid(id).ok()?)
        .map(|group| group.name)
        .collect();
    // In a container, a user often has an id and no name.
    let name = User::from_uid(geteuid())
        .ok()?
        .map_or_else(|| geteuid().to_string(), |user| user.name);
    Some((name, groups))
}
