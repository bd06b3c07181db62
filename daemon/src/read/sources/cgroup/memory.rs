//! A cgroup's limit on memory, and how much that leaves.

use super::limit::read_number_limit;
use super::locate::Chain;
use crate::read::files::{Files, ReadError};
use crate::read::parse::{keyed_number, number};

/// A limit of this size or more is none. Version 1 says "no limit" with the largest whole number of
/// pages.
const UNLIMITED_BYTES: u64 = 1 << 62;

/// What one version of cgroups calls the figures of memory.
struct MemoryNames {
    /// The lowest of these holds. Above `memory.high` a job is not killed, but it hardly runs.
    limit_files: &'static [&'static str],
    usage_file: &'static str,
    /// The keys in `memory.stat` of the caches that the kernel drops to make room. Shared memory
    /// and tmpfs are in none of them.
    reclaimable_keys: &'static [&'static str],
}

/// Version 1 does not tell which of the kernel's own memory is reclaimable.
const V1_NAMES: MemoryNames = MemoryNames {
    limit_files: &["memory.limit_in_bytes"],
    usage_file: "memory.usage_in_bytes",
    reclaimable_keys: &["total_inactive_file", "total_active_file"],
};

const V2_NAMES: MemoryNames = MemoryNames {
    limit_files: &["memory.max", "memory.high"],
    usage_file: "memory.current",
    reclaimable_keys: &["inactive_file", "active_file", "slab_reclaimable"],
};

/// A limit, and where to read how much of it is used.
pub(super) struct MemoryMeter {
    pub(super) limit_bytes: u64,
    usage_path: String,
    stat_path: String,
    reclaimable_keys: &'static [&'static str],
}

impl MemoryMeter {
    /// The meter for one `directory` of `chain`, if that cgroup has a limit.
    pub(super) fn find(
        files: &mut Files,
        chain: &Chain,
        directory: &str,
    ) -> Result<Option<Self>, ReadError> {
        let names = if chain.is_v2 { V2_NAMES } else { V1_NAMES };
        let stat_path = format!("{directory}/memory.stat");

        let mut limit_bytes = UNLIMITED_BYTES;
        for name in names.limit_files {
            if let Some(bytes) = read_number_limit(files, &format!("{directory}/{name}"))? {
                limit_bytes = limit_bytes.min(bytes);
            }
        }
        // In version 1, the top cgroup that a container sees also states the tightest limit of the
        // ancestors that it cannot see.
        if !chain.is_v2
            && directory == chain.mount
            && let Ok(stat) = files.read(&stat_path)
            && let Some(inherited_bytes) = keyed_number(stat, "hierarchical_memory_limit")
        {
            limit_bytes = limit_bytes.min(inherited_bytes);
        }
        if limit_bytes >= UNLIMITED_BYTES {
            return Ok(None);
        }

        Ok(Some(Self {
            limit_bytes,
            usage_path: format!("{directory}/{}", names.usage_file),
            stat_path,
            reclaimable_keys: names.reclaimable_keys,
        }))
    }

    /// How much more the cgroup can take, if its usage can be read. Reclaimable cache counts as
    /// free.
    pub(super) fn headroom_bytes(&self, files: &mut Files) -> Option<u64> {
        let charged_bytes = number(files.reread(&self.usage_path).ok()?.trim_ascii())?;
        let stat = files.reread(&self.stat_path).unwrap_or_default();

        let mut used_bytes = charged_bytes;
        for key in self.reclaimable_keys {
            used_bytes = used_bytes.saturating_sub(keyed_number(stat, key).unwrap_or(0));
        }
        Some(self.limit_bytes.saturating_sub(used_bytes))
    }
}
