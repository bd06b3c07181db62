//! Who owns a process.

use std::os::unix::fs::MetadataExt;

use crate::read::files::Files;
use crate::read::parse::{id, lines, words};

/// The effective user id of a process.
///
/// The kernel makes that user the owner of the process's directory, which is far cheaper to ask for
/// than its `status` file. A copy of /proc has other owners, so there the file is read.
pub(super) fn effective_uid(files: &mut Files, pid: u32) -> Option<u32> {
    if !files.is_live() {
        return uid_in_status(files.read(&format!("proc/{pid}/status")).ok()?);
    }
    let uid = files.metadata(&format!("proc/{pid}")).ok()?.uid();
    if let Some(recorder) = files.recorder() {
        let status = format!("Uid:\t{uid}\n");
        recorder.file(&format!("proc/{pid}/status"), status.as_bytes());
    }
    Some(uid)
}

/// The effective user id in a `status` file. The procfs crate needs some twenty of the file's
/// lines, and so cannot read a capture, which holds only this one.
fn uid_in_status(status: &[u8]) -> Option<u32> {
    let uids = lines(status).find_map(|line| line.strip_prefix(b"Uid:"))?;
    // The kernel writes the real id and then the effective one. A capture has only the latter.
    id(words(uids).take(2).last()?)
}
