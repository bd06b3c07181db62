//! The third answer: how much of the node is free now?

use crate::IdSet;

sections! {
    /// How much of the node is free now.
    Availability {
        attributes {
            /// Time since the sample was taken, in milliseconds.
            age_ms: Option<u64>,
            /// The time over which `free_cores` was measured, in milliseconds.
            window_ms: Option<u64>,
        }
        children {
            cpu: Option<CpuAvailability> = "cpu",
            memory: Option<MemoryAvailability> = "memory",
            gpus: Vec<GpuAvailability> = "gpu",
        }
    }
}

elements! {
    /// How free the processors are.
    CpuAvailability {
        attributes {
            /// The free shares of the usable physical cores, summed, and capped by unused quota.
            free_cores: Option<f64>,
            /// The usable cores that are at least half free, each named by its lowest usable logical CPU.
            free_core_ids: Option<IdSet>,
            /// The load average over 1 minute, in tasks.
            load1: Option<f64>,
        }
    }

    /// How free the memory is.
    MemoryAvailability {
        attributes {
            /// What a new job can take without swapping or passing a cgroup's limit, in bytes.
            available_bytes: Option<u64>,
            /// True if the kernel gives no figure of its own, so that this is an estimate.
            estimated: Option<bool>,
        }
    }

    /// How free a GPU is.
    GpuAvailability {
        attributes {
            /// The id by which the vendor's runtime selects it.
            uuid: Option<String>,
            /// Its free memory, in bytes.
            free_bytes: Option<u64>,
            /// The share of time that it is working, from 0 to 1.
            busy: Option<f64>,
            /// Compute processes on it. A display server is not one.
            processes: Option<u32>,
            /// Time since it was read, in milliseconds.
            age_ms: Option<u64>,
        }
    }
}

impl Availability {
    /// Free physical cores.
    pub fn free_cores(&self) -> Option<f64> {
        self.cpu.as_ref()?.free_cores
    }

    /// Memory that a new job can take, in bytes.
    pub fn available_bytes(&self) -> Option<u64> {
        self.memory.as_ref()?.available_bytes
    }
}
