//! Checks that only this user and root can change a file.
//!
//! Whoever can change the config or a plug-in can run programs as the daemon's user.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Group, Uid, User, geteuid};
use rustix::fs::Access;

/// The kernel follows as many links.
const MAX_LINKS: usize = 40;
const STICKY: u32 = 0o1000;
const GROUP_WRITE: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;

/// How others could change a file. The path may be that of a directory or link on the way to it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TrustError {
    /// The owner is neither this user nor root.
    #[error("{} belongs to another user ({uid}); chown it", path.display())]
    OtherOwner { path: PathBuf, uid: u32 },
    /// Everyone may write.
    #[error("other users can write {}; chmod o-w it", .0.display())]
    WritableByAll(PathBuf),
    /// A group with other members may write.
    #[error("other users can write {}, through its group; chmod g-w it", .0.display())]
    WritableByGroup(PathBuf),
    /// The way to the file could not be followed to its end.
    #[error("{} lies behind too many links", .0.display())]
    TooManyLinks(PathBuf),
}

/// Checks `path`, and every directory and link on the way to it. What does not exist passes.
pub(crate) fn check(path: &Path) -> Result<(), TrustError> {
    let Ok(absolute) = std::path::absolute(path) else {
        return Ok(());
    };
    let mut unchecked = vec![absolute];
    for _ in 0..MAX_LINKS {
        let Some(next) = unchecked.pop() else {
            return Ok(());
        };
        for step in next.ancestors() {
            let Ok(metadata) = step.symlink_metadata() else {
                continue;
            };
            check_owner(step, &metadata)?;

            // A link's mode means nothing. In a sticky directory such as /tmp, everyone may add a
            // file, but nobody may replace another's.
            let is_sticky_directory = metadata.is_dir() && metadata.mode() & STICKY != 0;
            if !metadata.is_symlink() && !is_sticky_directory {
                check_mode(step, &metadata)?;
            }
            if let Ok(target) = step.read_link() {
                unchecked.push(step.with_file_name(target));
            }
        }
    }
    Err(TrustError::TooManyLinks(path.into()))
}

/// As [`check`], for a folder in which every file counts. Others must not be able to add one, so
/// here the sticky bit does not help.
pub(super) fn check_folder(path: &Path) -> Result<(), TrustError> {
    check(path)?;
    if let Ok(metadata) = path.metadata() {
        check_owner(path, &metadata)?;
        check_mode(path, &metadata)?;
    }
    Ok(())
}

/// As [`check`], for a program. One that is named without a slash is looked for on `PATH`.
pub(crate) fn check_program(program: &str) -> Result<(), TrustError> {
    if program.contains('/') {
        return check(Path::new(program));
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    for directory in std::env::split_paths(&search_path) {
        let path = directory.join(program);
        if path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok() {
            return check(&path);
        }
    }
    Ok(())
}

fn check_owner(path: &Path, metadata: &Metadata) -> Result<(), TrustError> {
    // In a user namespace, root's files have another number, which the owner of / shows.
    let owner_of_root = Path::new("/").metadata().map_or(0, |root| root.uid());
    let uid = metadata.uid();
    if [0, geteuid().as_raw(), owner_of_root].contains(&uid) {
        return Ok(());
    }
    let path = path.into();
    Err(TrustError::OtherOwner { path, uid })
}

fn check_mode(path: &Path, metadata: &Metadata) -> Result<(), TrustError> {
    if metadata.mode() & OTHERS_WRITE != 0 {
        return Err(TrustError::WritableByAll(path.into()));
    }
    if metadata.mode() & GROUP_WRITE != 0 && !has_private_group(path, metadata) {
        return Err(TrustError::WritableByGroup(path.into()));
    }
    Ok(())
}

/// Whether the file's group is its owner alone. Many distributions give each user such a group,
/// and let it write.
fn has_private_group(path: &Path, metadata: &Metadata) -> bool {
    // With an access control list, the group's bits stand for everyone that the list names.
    if rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok() {
        return false;
    }
    let Ok(Some(owner)) = User::from_uid(Uid::from_raw(metadata.uid())) else {
        return false;
    };
    let Ok(Some(group)) = Group::from_gid(Gid::from_raw(metadata.gid())) else {
        return false;
    };
    group.name == owner.name && group.mem.iter().all(|member| *member == owner.name)
}

#[cfg(test)]
mod tests {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::fixture::Tree;

    fn chmod(path: &Path, mode: u32) {
        set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn a_file_is_as_open_as_any_directory_or_link_on_the_way_to_it() {
        let tree = Tree::new(&[("a/b/file", ""), ("links/.keep", "")]);
        let root = tree.root();
        let link = root.join("first");
        symlink("../a/b/file", root.join("links/second")).unwrap();
        symlink("links/second", &link).unwrap();

        for opened in ["a/b/file", "a/b", "a", "links"] {
            assert_eq!(check(&link), Ok(()));
            chmod(&root.join(opened), 0o757);
            let message = check(&link).unwrap_err().to_string();
            assert!(
                message.contains(&format!("{opened}; chmod o-w")),
                "{message}"
            );
            chmod(&root.join(opened), 0o755);
        }

        chmod(&root.join("a"), 0o1777);
        assert_eq!(check(&link), Ok(()));
    }

    #[test]
    fn a_loop_of_links_is_refused() {
        let tree = Tree::new(&[]);
        let link = tree.root().join("loop");
        symlink("loop", &link).unwrap();
        let message = check(&link).unwrap_err().to_string();
        assert!(message.contains("too many links"), "{message}");
    }
}
