//! Binds a process to some cores.

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use rollcall_schemas::IdSet;

/// To the calls for affinity, this id stands for the calling thread.
const THIS_THREAD: Pid = Pid::from_raw(0);

/// The hardware threads of some cores.
#[derive(Clone, Copy)]
pub(crate) struct Affinity(CpuSet);

impl Affinity {
    /// The threads of the cores with these CPUs. It is `None` if this user may not run on one of
    /// those CPUs.
    pub(crate) fn of_cores(cpus: &[u32]) -> Option<Self> {
        let mut set = CpuSet::new();
        for cpu in cpus {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            let siblings = std::fs::read_to_string(path).unwrap_or_default();
            let siblings = IdSet::parse(siblings.trim()).unwrap_or_default();
            for thread in siblings.iter().chain([*cpu]) {
                set.set(thread as usize).ok()?;
            }
        }
        // The kernel drops the CPUs that a cpuset forbids, without a word.
        let granted = Self(set)
            .during(|| Ok(sched_getaffinity(THIS_THREAD)?))
            .ok()?;
        let is_granted = |cpu: &u32| granted.is_set(*cpu as usize) == Ok(true);
        cpus.iter().all(is_granted).then_some(Self(granted))
    }

    /// Binds this thread while it does `work`, so that a child which that starts is bound from its
    /// first instruction. To bind it in the child would rule out `posix_spawn`.
    pub(crate) fn during<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let before = sched_getaffinity(THIS_THREAD)?;
        sched_setaffinity(THIS_THREAD, &self.0)?;
        let outcome = work();
        let _ = sched_setaffinity(THIS_THREAD, &before);
        outcome
    }
}
