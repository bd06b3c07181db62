//! The sources: one file each, and one line each in the list below.

pub(crate) mod address;
pub(crate) mod cgroup;
pub(crate) mod cpuinfo;
pub(crate) mod diskstats;
pub(crate) mod drain;
pub(crate) mod kernel;
pub(crate) mod links;
pub(crate) mod loadavg;
pub(crate) mod meminfo;
pub(crate) mod mountinfo;
pub(crate) mod mounts;
pub(crate) mod net;
pub(crate) mod os;
pub(crate) mod pids;
pub(crate) mod pressure;
pub(crate) mod stat;
pub(crate) mod thermal;
pub(crate) mod topology;
pub(crate) mod uptime;
pub(crate) mod users;
pub(crate) mod vmstat;
pub(crate) mod zfs;

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::{Section, Sections};

use crate::capture::Recorder;
use crate::files::{Files, ReadError};
use crate::settings::Settings;
use crate::slot::{AnySlot, Slot};

macro_rules! sources {
    ($($name:ident: $source:ty,)+) => {
        /// Every source, with what it last gave.
        #[derive(Default)]
        pub(crate) struct Readings {
            $( pub(crate) $name: Slot<$source>, )+
        }

        impl Readings {
            /// Not inlined, or each caller would get its own copy of every slot's code.
            #[inline(never)]
            pub(crate) fn each(&mut self, visit: &mut dyn FnMut(&mut dyn AnySlot)) {
                $( visit(&mut self.$name); )+
            }
        }
    };
}

sources! {
    address: address::Reader,
    boot_id: kernel::BootId,
    cgroup: cgroup::Reader,
    commands: pids::commands::Reader,
    cpuinfo: cpuinfo::Reader,
    diskstats: diskstats::Reader,
    drain: drain::Reader,
    gpu_tools: crate::plugins::gpu::Tools,
    hidepid: pids::hidepid::Reader,
    hostname: kernel::Hostname,
    links: links::Reader,
    loadavg: loadavg::Reader,
    meminfo: meminfo::Reader,
    mounts: mounts::Reader,
    net: net::Reader,
    online: topology::Online,
    os: os::Reader,
    pids: pids::Reader,
    pressure: pressure::Reader,
    stat: stat::Reader,
    stored: crate::plugins::benchmark::store::Reader,
    thermal: thermal::Reader,
    topology: topology::Reader,
    uptime: uptime::Reader,
    users: users::Reader,
    version: kernel::Version,
    vmstat: vmstat::Reader,
    zfs: zfs::Reader,
}

impl Readings {
    pub(crate) fn may_swap(&self) -> bool {
        !self
            .meminfo
            .value()
            .is_ok_and(|meminfo| meminfo.bytes("SwapTotal") == Some(0))
    }
}

/// The age up to which a sample is shared between clients.
pub(crate) const SHARED: Duration = Duration::from_millis(100);
/// The age allowed for what needs a helper thread, and should still show a change at once.
pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// The age allowed for what is slow or costly to read.
pub(crate) const SLOW: Duration = Duration::from_secs(10);
/// The age allowed for what changes only with the hardware or the kernel.
pub(crate) const RARE: Duration = Duration::from_secs(300);

/// The three answers. `status` needs all that `capability` does, for the sake of `revision`.
pub(crate) const ANSWERS: &[Section] =
    &[Section::Status, Section::Capability, Section::Availability];

/// Sections, and how old a value may be when one of them is asked for.
pub(crate) type Needs = &'static [(&'static [Section], Duration)];

/// The request that a read is for.
#[derive(Clone)]
pub(crate) struct Ask {
    pub(crate) sections: Sections,
    pub(crate) settings: Arc<Settings>,
    pub(crate) recorder: Option<Arc<Recorder>>,
    /// False once the node is known to have no swap.
    pub(crate) may_swap: bool,
}

/// Something that is read from the node, and fails alone.
pub(crate) trait Source: Default + Send + 'static {
    type Value: Default + Clone + Send + Sync;

    /// The name in `<unavailable source="...">`.
    const NAME: &'static str;
    const NEEDED_BY: Needs;
    /// Whether earlier values are kept, to take rates from.
    const HAS_RATES: bool = false;
    /// How long a read is waited for. With a window after it, a reply still leaves within a second.
    const PATIENCE: Duration = Duration::from_millis(700);
    /// Whether a usual request for nodes needs it, so that a survey should ask again if its read is late.
    const DECIDES_PLACEMENT: bool = true;
    /// Up to what age the last value stands in for a read that is overdue. Its section must state its age.
    const STALE_LIMIT: Duration = Duration::ZERO;

    /// A need that depends on the settings: how old the value may be, if it is needed.
    fn also_needed(_ask: &Ask) -> Option<Duration> {
        None
    }

    /// Overwrites all of `value`, which holds an earlier value or the default.
    fn read(
        &mut self,
        files: &mut Files,
        ask: &Ask,
        value: &mut Self::Value,
    ) -> Result<(), ReadError>;

    /// Drops what it has found out about where to read, since the machine or the settings have changed.
    fn forget(&mut self) {}

    /// Whether the next read does nothing but [`Files::reread`] what the last one did. Only such a read may
    /// skip the helper thread.
    fn only_rereads(&self, _ask: &Ask) -> bool {
        false
    }
}
