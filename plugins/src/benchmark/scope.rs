//! The CPUs that one measurement runs on: one core, or the whole node.

use super::cpu::{self, Cache};

/// The size that is assumed when the kernel describes no cache.
const UNKNOWN_CACHE_BYTES: usize = 32 << 20;

/// The CPUs of one measurement. Each runs one thread.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scope<'a> {
    /// The last part of a figure's name: `core` or `node`.
    pub(super) name: &'static str,
    pub(super) cpus: &'a [usize],
}

impl Scope<'_> {
    pub(super) fn threads(&self) -> usize {
        self.cpus.len()
    }

    /// The data caches of the first CPU, innermost first.
    pub(super) fn caches(&self) -> Vec<Cache> {
        cpu::data_caches(self.cpus[0])
    }

    /// The bytes of a cache that fall to one thread.
    pub(super) fn share_of(&self, cache: &Cache) -> usize {
        let sharing_threads = self
            .cpus
            .iter()
            .filter(|&&cpu| cache.shared_by.contains(cpu as u32))
            .count();
        cache.bytes / sharing_threads.max(1)
    }

    /// The bytes that one thread must pass through to measure memory and not the caches. That is
    /// four times its share of them.
    pub(super) fn bytes_beyond_caches(&self) -> usize {
        let caches = self.caches();
        let cached_bytes = if caches.is_empty() {
            UNKNOWN_CACHE_BYTES
        } else {
            caches.iter().map(|cache| self.share_of(cache)).sum()
        };
        4 * cached_bytes
    }
}
