//! Memory to measure with.

use memmap2::{Advice, MmapMut};

use super::error::BenchError;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Zeroed memory that no thread has touched yet. It lies on huge pages where the kernel grants
/// them, so that a benchmark does not measure the TLB.
pub(super) struct Region {
    map: MmapMut,
    bytes: usize,
}

impl Region {
    pub(super) fn new(bytes: usize) -> Result<Self, BenchError> {
        // The extra pages let the region start and end within whole huge pages.
        let map = MmapMut::map_anon(bytes + 2 * HUGE_PAGE_BYTES)
            .map_err(|cause| BenchError::system("get memory", cause))?;
        let _ = map.advise(Advice::HugePage);
        Ok(Self { map, bytes })
    }

    /// The region as a slice. It starts on a huge page, and so is aligned for any vector.
    pub(super) fn items<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        let start = self.map.as_ptr().align_offset(HUGE_PAGE_BYTES);
        bytemuck::cast_slice_mut(&mut self.map[start..][..self.bytes])
    }
}
