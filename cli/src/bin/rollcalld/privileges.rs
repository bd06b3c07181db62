//! Gives up root, which the daemon does not need.

use std::ffi::CString;
use std::os::unix::fs::chown;
use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use nix::unistd::{User, geteuid, initgroups, setgid, setuid};
use rollcall_daemon::Settings;

/// The users to try if the settings name none. The package creates the first.
const DEFAULT_USERS: [&str; 2] = ["rollcall", "nobody"];

/// The user that the daemon should become does not exist.
#[derive(Debug, thiserror::Error)]
#[error("there is no user '{0}' to run as; name one with --user")]
pub struct NoSuchUser(String);

/// The user that a daemon becomes if root has started it. `None` if it stays who it is.
pub fn user_to_become(settings: &Settings) -> Result<Option<User>, NoSuchUser> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let candidates = match settings.user.as_deref() {
        Some(name) => &[name][..],
        None => &DEFAULT_USERS,
    };
    for name in candidates {
        if let Ok(Some(user)) = User::from_name(name) {
            return Ok((!user.uid.is_root()).then_some(user));
        }
    }
    Err(NoSuchUser(candidates[0].into()))
}

/// Takes the groups and the ids of `user`, for good.
pub fn become_user(user: &User) -> anyhow::Result<()> {
    let name = CString::new(user.name.as_str())?;
    initgroups(&name, user.gid)
        .and_then(|()| setgid(user.gid))
        .and_then(|()| setuid(user.uid))
        .with_context(|| format!("cannot become the user {}; --user names another", user.name))
}

/// Becomes the daemon's user, if this is root. It must be called before any other thread starts.
#[allow(unsafe_code)]
pub fn give_up_root(settings: &Settings) -> anyhow::Result<()> {
    let Some(user) = user_to_become(settings)? else {
        return Ok(());
    };
    if let Some(directory) = settings.state_directory() {
        create_state_directory(&directory, &user)?;
    }
    become_user(&user)?;

    // SAFETY: no other thread runs, so none reads the environment.
    unsafe {
        std::env::set_var("HOME", &user.dir);
        std::env::set_var("USER", &user.name);
        std::env::set_var("LOGNAME", &user.name);
        std::env::remove_var("XDG_STATE_HOME");
    }
    let name = &user.name;
    tracing::info!("running as the user {name}, not as root");

    let root = settings.root.display();
    fs::read_dir(&settings.root)
        .with_context(|| format!("{root} is closed to the user {name}; --user names another"))?;
    Ok(())
}

/// Creates `directory` for `owner`, who could not do that. One that exists keeps its owner. A
/// failure to create it is reported later, when something cannot be stored.
fn create_state_directory(directory: &Path, owner: &User) -> io::Result<()> {
    if let Some(parent) = directory.parent()
        && fs::create_dir_all(parent).is_ok()
        && fs::create_dir(directory).is_ok()
    {
        chown(
            directory,
            Some(owner.uid.as_raw()),
            Some(owner.gid.as_raw()),
        )?;
    }
    Ok(())
}
