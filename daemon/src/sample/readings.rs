//! The list of all sources.

use super::slot::{AnySlot, Slot};
use crate::plugin_host::{gpu, stored};
use crate::read::sources;

/// Defines [`Readings`], with one [`Slot`] for each `field: Source` in the list.
macro_rules! readings {
    ($($name:ident: $source:ty,)+) => {
        /// Every source, with its latest reading.
        #[derive(Default)]
        pub(crate) struct Readings {
            $( pub(crate) $name: Slot<$source>, )+
        }

        impl Readings {
            /// Calls `visit` with each slot. If this were inlined, each caller would get its own
            /// copy of every slot's code.
            #[inline(never)]
            pub(crate) fn visit_slots(&mut self, visit: &mut dyn FnMut(&mut dyn AnySlot)) {
                $( visit(&mut self.$name); )+
            }
        }
    };
}

readings! {
    address: sources::address::Reader,
    boot_id: sources::kernel::BootId,
    cgroup: sources::cgroup::Reader,
    commands: sources::pids::commands::Reader,
    cpuinfo: sources::cpuinfo::Reader,
    diskstats: sources::diskstats::Reader,
    drain: sources::drain::Reader,
    gpu_tools: gpu::Tools,
    hidepid: sources::pids::hidepid::Reader,
    hostname: sources::kernel::Hostname,
    links: sources::links::Reader,
    loadavg: sources::loadavg::Reader,
    meminfo: sources::meminfo::Reader,
    mounts: sources::mounts::Reader,
    net: sources::net::Reader,
    online: sources::topology::Online,
    os: sources::os::Reader,
    pids: sources::pids::Reader,
    pressure: sources::pressure::Reader,
    stat: sources::stat::Reader,
    stored: stored::Reader,
    thermal: sources::thermal::Reader,
    topology: sources::topology::Reader,
    uptime: sources::uptime::Reader,
    users: sources::users::Reader,
    version: sources::kernel::Version,
    vmstat: sources::vmstat::Reader,
    zfs: sources::zfs::Reader,
    // Claims come last, so that they are still fresh when all else has been read.
    claims: sources::claims::Reader,
}

/// Which sources a round of reads is for.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    All,
    Claims,
}

impl Readings {
    /// Calls `visit` with each slot in `scope`.
    pub(super) fn visit_scope(&mut self, scope: Scope, visit: &mut dyn FnMut(&mut dyn AnySlot)) {
        match scope {
            Scope::All => self.visit_slots(visit),
            Scope::Claims => visit(&mut self.claims),
        }
    }

    /// Whether the node may swap, which it may unless it is known to have no swap space.
    pub(crate) fn may_swap(&self) -> bool {
        match self.meminfo.value() {
            Ok(meminfo) => meminfo.bytes("SwapTotal") != Some(0),
            Err(_) => true,
        }
    }
}
