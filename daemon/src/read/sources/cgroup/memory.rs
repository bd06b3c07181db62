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
    limit_file: &'static str,
    usage_file: &'static str,
    /// The key in `memory.stat` of the cache that the kernel would drop first.
    reclaimable_key: &'static str,
}

const V1_NAMES: MemoryNames = MemoryNames {
    limit_file: "memory.limit_in_bytes",
    usage_file: "memory.usage_in_bytes",
    reclaimable_key: "total_inactive_file",
};

const V2_NAMES: MemoryNames = MemoryNames {
    limit_file: "memory.max",
    usage_file: "memory.current",
    reclaimable_key: "inactive_file",
};

/// A limit, and where to read how much of it is used.
pub(super) struct MemoryMeter {
    pub(super) limit_bytes: u64,
    usage_path: String,
    stat_path: String,
    reclaimable_key: &'static str,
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

        let own_limit = read_number_limit(files, &format!("{directory}/{}", names.limit_file))?;
        let mut limit_bytes = own_limit.unwrap_or(UNLIMITED_BYTES);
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
            reclaimable_key: names.reclaimable_key,
        }))
    }

    /// How much more the cgroup can take, if its usage can be read. Reclaimable cache counts as
    /// free.
    pub(super) fn headroom_bytes(&self, files: &mut Files) -> Option<u64> {
        let charged_bytes = number(files.reread(&self.usage_path).ok()?.trim_ascii())?;
        let stat = files.reread(&self.stat_path).unwrap_or_default();
        let reclaimable_bytes = keyed_number(stat, self.reclaimable_key).unwrap_or(0);

        let used_bytes = charged_bytes.saturating_sub(reclaimable_bytes);
        Some(self.limit_bytes.saturating_sub(used_bytes))
    }
}
