//! How many connections this process can hold.

use rustix::process::{Resource, getrlimit, setrlimit};

/// The descriptors that are left for name look-ups and for the caller.
const RESERVE: u64 = 16;
/// An unlimited process counts as having this many.
const MOST_USED: u64 = 1 << 20;

/// Raises the soft limit on open files to the hard one.
pub(crate) fn raise_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // A failure leaves the old limit, with which nodes are asked in more waves.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// How many more descriptors may be opened for connections. It is at least one.
pub(crate) fn available() -> usize {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count() as u64);
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    limit.saturating_sub(open + RESERVE).clamp(1, MOST_USED) as usize
}
