//! The CPUs and NUMA nodes to which a cpuset confines jobs.

use rollcall_schemas::IdSet;

use super::limit::read_limit;
use super::locate::Chain;
use crate::read::files::{Files, ReadError};

/// The innermost set of `kind`, which is `cpus` or `mems`. The kernel keeps it within the sets of
/// its ancestors, so those need not be read.
pub(super) fn read_innermost(
    files: &mut Files,
    chain: &Chain,
    kind: &str,
) -> Result<Option<IdSet>, ReadError> {
    let file_names = [
        // Version 2.
        format!("cpuset.{kind}.effective"),
        // Version 1, and version 1 on a kernel that does not state the effective set.
        format!("cpuset.effective_{kind}"),
        format!("cpuset.{kind}"),
        // The cpuset file system, whose names have no prefix.
        kind.to_owned(),
    ];
    for directory in chain.directories() {
        for name in &file_names {
            if let Some(set) = read_limit(files, &format!("{directory}/{name}"), IdSet::parse)? {
                return Ok(Some(set));
            }
        }
    }
    Ok(None)
}
