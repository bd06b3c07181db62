//! A cgroup's limits, and how to read a file that states one.

use rollcall_schemas::IdSet;

use crate::read::files::{Files, ReadError};

/// The tightest limit of each kind.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Limits {
    pub(crate) cpus: Option<IdSet>,
    pub(crate) numa_nodes: Option<IdSet>,
    pub(crate) quota_cpus: Option<f64>,
    pub(crate) memory_bytes: Option<u64>,
}

/// The limit in the file at `path`, or `None` if the file is absent or says that there is none.
///
/// A limit that `parse` cannot understand is an error. Taking it for no limit would promise jobs
/// more than they can get.
pub(super) fn read_limit<T>(
    files: &mut Files,
    path: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, ReadError> {
    let text = match files.read(path) {
        Ok(content) => String::from_utf8_lossy(content),
        Err(error) if error.is_absent() => return Ok(None),
        Err(error) => return Err(error),
    };
    let first_word = text.split_whitespace().next();
    if matches!(first_word, None | Some("max" | "-1")) {
        return Ok(None);
    }
    match parse(text.trim()) {
        Some(limit) => Ok(Some(limit)),
        None => Err(ReadError::Limit(path.to_owned())),
    }
}

/// As [`read_limit`], for a file that holds one number.
pub(super) fn read_number_limit(files: &mut Files, path: &str) -> Result<Option<u64>, ReadError> {
    read_limit(files, path, |text| text.parse().ok())
}
