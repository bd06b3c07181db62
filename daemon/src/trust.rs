//! Whether only this user and root can change a file. Whoever can change the config or a plug-in can run programs as us.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Group, Uid, User, geteuid};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
const STICKY: u32 = 0o1000;

/// Many distributions give each user a group, and let it write.
fn is_owners_own_group(path: &Path, about: &Metadata) -> bool {
    // With an access list, the group's bits stand for all whom that names.
    let has_list = rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
    match (
        User::from_uid(Uid::from_raw(about.uid())),
        Group::from_gid(Gid::from_raw(about.gid())),
    ) {
        (Ok(Some(user)), Ok(Some(group))) => {
            !has_list
                && group.name == user.name
                && group.mem.iter().all(|member| *member == user.name)
        }
        _ => false,
    }
}

fn check_one(path: &Path, about: &Metadata, may_gain_files: bool) -> Result<(), String> {
    // In a user namespace, root's files have another number.
    let trusted = [
        0,
        geteuid().as_raw(),
        Path::new("/").metadata().map_or(0, |root| root.uid()),
    ];
    // In /tmp and the like, all may add a file, and none may replace another's.
    let has_modes =
        !(about.is_symlink() || may_gain_files && about.is_dir() && about.mode() & STICKY != 0);
    let path_text = path.display();
    if !trusted.contains(&about.uid()) {
        Err(format!(
            "{path_text} belongs to another user ({}); chown it",
            about.uid()
        ))
    } else if has_modes && about.mode() & 0o002 != 0 {
        Err(format!("other users can write {path_text}; chmod o-w it"))
    } else if has_modes && about.mode() & 0o020 != 0 && !is_owners_own_group(path, about) {
        Err(format!(
            "other users can write {path_text}, through its group; chmod g-w it"
        ))
    } else {
        Ok(())
    }
}

/// Looks at `path`, and at every directory and link on the way to it. What does not exist is not judged.
pub(crate) fn check(path: &Path) -> Result<(), String> {
    let mut ways: Vec<PathBuf> = std::path::absolute(path).into_iter().collect();
    for _ in 0..MAX_LINKS {
        let Some(way) = ways.pop() else { return Ok(()) };
        for step in way.ancestors() {
            let Ok(about) = step.symlink_metadata() else {
                continue;
            };
            check_one(step, &about, true)?;
            ways.extend(step.read_link().map(|target| step.with_file_name(target)));
        }
    }
    Err(format!("{} lies behind too many links", path.display()))
}

/// As [`check`], for a folder whose every file counts.
pub(crate) fn check_folder(path: &Path) -> Result<(), String> {
    check(path)?;
    path.metadata()
        .map_or(Ok(()), |about| check_one(path, &about, false))
}

/// As [`check`], for a program that may be looked for on `PATH`.
pub(crate) fn check_program(program: &str) -> Result<(), String> {
    if program.contains('/') {
        return check(program.as_ref());
    }
    let directories = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&directories).map(|directory| directory.join(program));
    let is_program = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    places.find(is_program).map_or(Ok(()), |path| check(&path))
}

#[cfg(test)]
mod tests {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn a_file_is_as_open_as_any_directory_or_link_on_the_way_to_it() {
        let tree = Tree::new(&[("a/b/file", ""), ("links/.keep", "")]);
        let at = |path| tree.root().join(path);
        symlink("../a/b/file", at("links/second")).unwrap();
        symlink("links/second", at("first")).unwrap();
        for open in ["a/b/file", "a/b", "a", "links"] {
            assert_eq!(check(&at("first")), Ok(()));
            set_permissions(at(open), Permissions::from_mode(0o757)).unwrap();
            assert!(
                check(&at("first"))
                    .unwrap_err()
                    .contains(&format!("{open}; chmod o-w")),
                "{open}"
            );
            set_permissions(at(open), Permissions::from_mode(0o755)).unwrap();
        }
        set_permissions(at("a"), Permissions::from_mode(0o1777)).unwrap();
        assert_eq!(check(&at("first")), Ok(()));
        symlink("loop", at("loop")).unwrap();
        assert!(check(&at("loop")).unwrap_err().contains("too many links"));
    }
}
