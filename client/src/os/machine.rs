//! Facts about the machine that this process runs on.

use rollcall_schemas::IdSet;
use rollcall_schemas::model::Node;
use rollcall_schemas::shared::MachineKey;
use serde::{Deserialize, Serialize};

/// What tells one machine from all others, under whatever name a host list has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    boot_id: String,
    hostname: String,
}

impl Machine {
    /// The machine that this process runs on.
    pub(crate) fn current() -> Self {
        Self {
            boot_id: read_trimmed("/proc/sys/kernel/random/boot_id"),
            hostname: read_trimmed("/proc/sys/kernel/hostname"),
        }
    }

    /// The key of the nodes that are this machine.
    pub(crate) fn key(&self) -> MachineKey {
        MachineKey::of((&self.boot_id, &self.hostname))
    }

    /// Whether `node` has reported that it is this machine.
    pub(crate) fn is(&self, node: &Node) -> bool {
        node.machine() == Some((&self.boot_id, &self.hostname))
    }
}

/// The seconds since this machine booted, including any in which it was suspended.
pub(crate) fn uptime_s() -> Option<f64> {
    let uptime = read_trimmed("/proc/uptime");
    uptime.split(' ').next()?.parse().ok()
}

/// How many hardware threads this machine's first core has, or 1 if that cannot be read.
pub(crate) fn threads_per_core() -> u32 {
    let siblings = read_trimmed("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list");
    IdSet::parse(&siblings).map_or(1, |threads| threads.len().max(1) as u32)
}

/// The content of a kernel file, which is empty if the file cannot be read.
fn read_trimmed(path: &str) -> String {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.trim().to_owned()
}
