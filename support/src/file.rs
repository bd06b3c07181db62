//! Reads a user's file up to a limit, and writes a file so that no reader sees a part of it.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

// While a file is being written, it is a draft with a name such as `.draft-0123456789abcdef.json`.
const DRAFT_PREFIX: &str = ".draft-";
const DRAFT_RANDOM_CHARS: usize = 16;
const DRAFT_SUFFIX: &str = ".json";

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
        .suffix(DRAFT_SUFFIX)
        .rand_bytes(DRAFT_RANDOM_CHARS)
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

/// Whether `name` is that of a draft of [`write_atomically`]. A writer that is killed leaves one.
///
/// Users choose the directories, so a file of theirs with a similar name must not pass for one.
pub fn is_draft(name: &str) -> bool {
    let Some(rest) = name.strip_prefix(DRAFT_PREFIX) else {
        return false;
    };
    let Some(random) = rest.strip_suffix(DRAFT_SUFFIX) else {
        return false;
    };
    random.len() == DRAFT_RANDOM_CHARS && random.chars().all(|c| c.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_our_own_drafts_count_as_drafts() {
        assert!(is_draft(".draft-0123456789abcDEF.json"));
        for name in [
            ".draft-thesis.tex",
            ".draft-notes.json",
            "0123456789abcdef.json",
        ] {
            assert!(!is_draft(name), "{name}");
        }
    }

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
