//! How many connections this process can hold.

use rustix::process::{Resource, getrlimit};

/// The descriptors that are left for name look-ups and for the caller.
const RESERVE: u64 = 16;
/// An unlimited process counts as having this many.
const MOST_USED: u64 = 1 << 20;

/// How many more descriptors may be opened for connections. It is at least one.
pub(crate) fn available() -> usize {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count() as u64);
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    limit.saturating_sub(open + RESERVE).clamp(1, MOST_USED) as usize
}
