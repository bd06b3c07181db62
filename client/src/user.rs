//! Who is asking, for the nodes that admit only some.

use std::time::Duration;

use nix::unistd::{Group, User, getegid, geteuid, getgroups};
use tokio::sync::oneshot;

/// A directory service may never answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// The name and the groups of this process's user.
pub(crate) async fn current() -> Option<(String, Vec<String>)> {
    let (send, answer) = oneshot::channel();
    std::thread::Builder::new().name("user".into()).spawn(move || send.send(look_up())).ok()?;
    tokio::time::timeout(PATIENCE, answer).await.ok()?.ok()?
}

fn look_up() -> Option<(String, Vec<String>)> {
    let ids = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    let groups = ids.filter_map(|id| Group::from_gid(id).ok()?).map(|group| group.name).collect();
    // In a container, a user often has an id and no name.
    let name = User::from_uid(geteuid()).ok()?.map_or_else(|| geteuid().to_string(), |user| user.name);
    Some((name, groups))
}
