//! Reads a user's file up to a limit, and writes a file so that no reader sees a part of it.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

/// How the name of a file starts while it is being written. A writer that is killed leaves one.
pub const DRAFT_PREFIX: &str = ".draft-";

/// The limit of [`read_limited`], which leaves room for the longest host list.
const MAX_MIB: u64 = 64;

/// Reads a file that a user names, such as a host file or a config. `-` is standard input.
pub fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };

    let max_bytes = MAX_MIB << 20;
    let mut content = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut content)?;
    if content.len() as u64 > max_bytes {
        let message = format!("larger than the limit of {MAX_MIB} MiB");
        return Err(io::Error::other(message));
    }
    Ok(content)
}

/// Replaces the file at `path`, or creates it. After a crash it has the old content or the new.
///
/// Everyone may read the file, whatever the umask, since the daemon and other users read what one
/// user has stored. The file goes to the user `owner` if the caller may give files away.
pub fn write_atomically(path: &Path, content: &[u8], owner: Option<u32>) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .suffix(".json")
        .rand_bytes(16)
        .make_in(directory, |name| File::create_new(name))?;

    let file = draft.as_file_mut();
    file.write_all(content)?;
    // vfat, and some CIFS and FUSE mounts, refuse this. There the mount's options set every mode.
    let _ = file.set_permissions(Permissions::from_mode(0o644));
    if owner.is_some() {
        // Only root may do this. For anyone else the file stays the writer's.
        let _ = fchown(&*file, owner, None);
    }
    file.sync_all()?;

    draft.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_replaced_whole_and_is_readable_by_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("record.json");
        write_atomically(&path, b"a long first version", None).unwrap();
        write_atomically(&path, b"second", None).unwrap();

        assert_eq!(fs::read(&path).unwrap(), b"second");
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o644);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_failed_write_leaves_no_draft() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("taken");
        fs::create_dir(&path).unwrap();

        assert!(write_atomically(&path, b"content", None).is_err());
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
