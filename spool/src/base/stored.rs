//! The files in which a snapshot describes itself. Each is a line with the format's version, and
//! then a value in postcard's format, which takes file names that are no UTF-8.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{AtPath, SpoolError};

const HEADER: &[u8] = b"rollcall snapshot 1\n";

/// The value in a file, or `None` if there is no such file.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, SpoolError> {
    let content = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.at(path)?,
    };
    let body = content.strip_prefix(HEADER);
    match body.and_then(|body| postcard::from_bytes(body).ok()) {
        Some(value) => Ok(Some(value)),
        None => Err(io::Error::other("it is damaged, or of a later release")).at(path),
    }
}

/// Replaces a file, so that no reader sees a part of it.
///
/// It does not wait for the disk, which would also write out the whole snapshot. A file that a
/// crash damages makes its snapshot count as results, so nothing is lost by that.
pub(crate) fn write(path: &Path, value: &impl Serialize) -> Result<(), SpoolError> {
    let content = postcard::to_extend(value, HEADER.to_vec()).map_err(io::Error::other);
    let draft = path.with_extension(format!("draft-{}", fastrand::u32(..)));
    fs::write(&draft, content.at(path)?).at(path)?;
    fs::rename(&draft, path).at(path)
}
