//! Lets this process outlive its terminal and its login.
//!
//! With `KillUserProcesses`, systemd-logind kills all that is in a session's scope when the session
//! ends. A process can leave for a scope of the user's own service manager. That manager, with all
//! that runs under it, ends at the user's last logout unless the user *lingers*.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use crate::os::user;

const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq)]
enum Scope {
    Session,
    /// It is the user's service manager's, as the terminals of most desktops are.
    UserManager,
    Other,
}

/// Leaves this process's terminal, and returns whether logind will still end it at logout.
pub async fn leave_session() -> bool {
    let _ = rustix::process::setsid();

    let name = || user::name(rustix::process::geteuid().as_raw());
    let lingers = || Path::new("/var/lib/systemd/linger").join(name()).exists();
    match own_scope() {
        Scope::Other => false,
        Scope::UserManager => !lingers(),
        Scope::Session if !kills_sessions_of(&name(), &ask_logind().await) => false,
        Scope::Session => !(lingers() && move_to_own_scope().await),
    }
}

fn own_scope() -> Scope {
    scope_in(&std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
}

/// The kind of scope, from the text of /proc/self/cgroup.
fn scope_in(cgroups: &str) -> Scope {
    // With cgroup v1, only systemd's own hierarchy tells. It comes before the line of v2.
    let is_systemds = |line: &&str| line.contains(":name=systemd:") || line.starts_with("0::");
    let path = cgroups.lines().find(is_systemds).unwrap_or_default();
    for unit in path.split('/') {
        if unit.starts_with("session-") && unit.ends_with(".scope") {
            return Scope::Session;
        }
        if unit.starts_with("user@") && unit.ends_with(".service") {
            return Scope::UserManager;
        }
    }
    Scope::Other
}

/// What `busctl` prints of logind's three settings.
async fn ask_logind() -> String {
    busctl(&[
        "get-property",
        "org.freedesktop.login1",
        "/org/freedesktop/login1",
        "org.freedesktop.login1.Manager",
        "KillUserProcesses",
        "KillOnlyUsers",
        "KillExcludeUsers",
    ])
    .await
}

/// What `busctl` prints. That is nothing if it fails.
async fn busctl(arguments: &[&str]) -> String {
    let mut busctl = Command::new("busctl");
    busctl
        .args(arguments)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    match timeout(SYSTEMD_TIMEOUT, busctl.output()).await {
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stdout).into(),
        Ok(Err(_)) | Err(_) => String::new(),
    }
}

/// Judges `settings`, whose lines are such as `b true` and `as 2 "ana" "ben"`, as logind does.
fn kills_sessions_of(user: &str, settings: &str) -> bool {
    let [kills, only, excluded] = settings.lines().collect::<Vec<_>>()[..] else {
        return false;
    };
    let names_user = |list: &str| list.contains(&format!("\"{user}\""));
    let is_empty = |list: &str| list == "as 0";
    if names_user(excluded) || (is_empty(excluded) && user == "root") {
        return false;
    }
    if is_empty(only) {
        kills == "b true"
    } else {
        names_user(only)
    }
}

/// Asks the user's service manager for a new scope with this process in it, and returns whether
/// the process has got there. `systemd-run` would do, but may rewrite arguments that hold a `$`.
async fn move_to_own_scope() -> bool {
    let pid = std::process::id().to_string();
    let unit = format!("rollcall-{pid}-{}.scope", fastrand::u32(..));
    busctl(&[
        "--user",
        "call",
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
        "StartTransientUnit",
        "ssa(sv)a(sa(sv))",
        &unit,
        "fail",
        "1",
        "PIDs",
        "au",
        "1",
        &pid,
        "0",
    ])
    .await;

    // The manager answers before it has moved the process.
    let moved = async {
        while own_scope() == Scope::Session {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    timeout(SYSTEMD_TIMEOUT, moved).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scope_is_told_from_either_version_of_cgroups() {
        let slice = "/user.slice/user-1000.slice";
        let v1 =
            format!("3:pids:{slice}/user@1000.service\n1:name=systemd:{slice}/session-c2.scope\n");
        assert_eq!(scope_in(&v1), Scope::Session);
        let desktop = format!("0::{slice}/user@1000.service/app.slice/vte-spawn-1.scope\n");
        assert_eq!(scope_in(&desktop), Scope::UserManager);
        assert_eq!(scope_in("0::/system.slice/ssh.service\n"), Scope::Other);
    }

    #[test]
    fn the_lists_of_users_come_before_the_switch() {
        for (user, settings, kills) in [
            ("ana", "b true\nas 0\nas 0\n", true),
            ("root", "b true\nas 0\nas 0\n", false),
            ("ana", "b false\nas 0\nas 0\n", false),
            ("ana", "b false\nas 1 \"ana\"\nas 0\n", true),
            ("ana", "b true\nas 1 \"anabel\"\nas 0\n", false),
            (
                "ana",
                "b true\nas 1 \"ana\"\nas 2 \"root\" \"ana\"\n",
                false,
            ),
            ("ana", "", false),
        ] {
            assert_eq!(
                kills_sessions_of(user, settings),
                kills,
                "{user}: {settings}"
            );
        }
    }
}
