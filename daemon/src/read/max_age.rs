//! How old a source's value may be before a request reads it again.

use std::time::Duration;

/// For what must show a change that came just before the request. No job ends and no next one asks
/// within this time, but clients that ask in a burst still share their reads.
pub(crate) const MOMENT: Duration = Duration::from_millis(2);
/// For what is read at every sample. Clients that ask within this time share one sample.
pub(crate) const SAMPLE: Duration = Duration::from_millis(100);
/// For what needs a helper thread, and should still show a change at once.
pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// For what is slow or costly to read.
pub(crate) const SLOW: Duration = Duration::from_secs(10);
/// For what changes only with the hardware or the kernel.
pub(crate) const RARE: Duration = Duration::from_secs(300);
