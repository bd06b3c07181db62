//! Memory to measure with.

use memmap2::{Advice, MmapMut};
use rollcall_schemas::text::Bytes;

use crate::bench::{Bench, Scope};
use crate::harness::BenchError;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed and untouched, on huge pages where the kernel grants them, so that the TLB is not what is measured.
pub(crate) struct Region(MmapMut, usize);

impl Region {
    pub(crate) fn new(bytes: usize) -> Result<Self, BenchError> {
        let map = MmapMut::map_anon(bytes + 2 * HUGE_PAGE)
            .map_err(|cause| BenchError::system("get memory", cause))?;
        let _ = map.advise(Advice::HugePage);
        Ok(Self(map, bytes))
    }

    /// Aligned for any vector.
    pub(crate) fn items<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        let skipped = self.0.as_ptr().align_offset(HUGE_PAGE);
        bytemuck::cast_slice_mut(&mut self.0[skipped..][..self.1])
    }
}

impl Bench {
    /// The bytes for each thread: `wanted`, or as many as there is room for, if that is `needed` or more.
    pub(crate) fn allot(
        &self,
        scope: Scope<'_>,
        needed: usize,
        wanted: usize,
    ) -> Result<usize, BenchError> {
        let room = self.memory_bytes / scope.cpus.len();
        if room < needed {
            return Err(BenchError::TooLittleMemory(Bytes(
                (needed * scope.cpus.len()) as u64,
            )));
        }
        Ok(wanted.clamp(needed, room))
    }
}
