//! Gives up root.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::chown;

use anyhow::Context;
use nix::unistd::{User, geteuid, initgroups, setgid, setuid};
use rollcall_daemon::Settings;

/// The package makes the first.
const USERS: [&str; 2] = ["rollcall", "nobody"];

/// There is no such user.
#[derive(Debug, thiserror::Error)]
#[error("there is no user '{0}' to run as; name one with --user")]
pub struct NoUser(String);

/// Whom a daemon that root has started becomes. `None` if it stays who it is.
pub fn user(settings: &Settings) -> Result<Option<User>, NoUser> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let names = settings
        .user
        .as_deref()
        .map_or(USERS.into(), |name| vec![name]);
    let user = names
        .iter()
        .find_map(|name| User::from_name(name).ok()?)
        .ok_or_else(|| NoUser(names[0].into()))?;
    Ok(Some(user).filter(|user| !user.uid.is_root()))
}

pub fn act_as(user: &User) -> anyhow::Result<()> {
    initgroups(&CString::new(&*user.name)?, user.gid)
        .and_then(|()| setgid(user.gid))
        .and_then(|()| setuid(user.uid))
        .with_context(|| format!("cannot become the user {}; --user names another", user.name))
}

/// It must be called before any other thread has started.
#[allow(unsafe_code)]
pub fn give_up(settings: &Settings) -> anyhow::Result<()> {
    let Some(user) = user(settings)? else {
        return Ok(());
    };
    // It could not make this afterwards. One that exists stays as its owner has it.
    if let Some(state) = settings
        .state_directory()
        .filter(|_| settings.benchmarks != Some(false))
        && state
            .parent()
            .is_some_and(|above| fs::create_dir_all(above).is_ok())
        && fs::create_dir(&state).is_ok()
    {
        chown(&state, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    act_as(&user)?;
    // SAFETY: no other thread runs, so none reads the environment.
    unsafe {
        std::env::set_var("HOME", &user.dir);
        ["USER", "LOGNAME"]
            .iter()
            .for_each(|name| std::env::set_var(name, &user.name));
        std::env::remove_var("XDG_STATE_HOME");
    }
    tracing::info!("running as the user {}, not as root", user.name);
    let hint = || {
        format!(
            "{} is closed to the user {}; --user names another",
            settings.root.display(),
            user.name
        )
    };
    fs::read_dir(&settings.root).map(drop).with_context(hint)
}
