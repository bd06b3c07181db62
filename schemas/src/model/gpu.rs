//! The elements that describe a GPU: what it is, how it is used, and what is claimed of it.

use super::benchmark::Benchmark;

elements! {
    /// A GPU that the node has.
    GpuCapability {
        attributes {
            /// The id by which the vendor's runtime selects the GPU.
            uuid: Option<String>,
            /// The number that the vendor's tool shows for the GPU, from 0.
            index: Option<u32>,
            /// The model name.
            model: Option<String>,
            /// The GPU's memory, in bytes.
            memory_bytes: Option<u64>,
            /// `nvidia` or `amd`.
            vendor: Option<String>,
            /// True if the GPU is split into MIG instances.
            mig: Option<bool>,
            /// True if the GPU has no memory of its own, and uses the node's.
            unified_memory: Option<bool>,
            /// The GPU's address on the PCI bus, as in `0000:3b:00.0`.
            pci_address: Option<String>,
            /// The NUMA node that the GPU is attached to.
            numa_node: Option<u32>,
        }
        children {
            /// `flops` in single precision, and `triad`.
            benchmarks: Vec<Benchmark> = "benchmark",
        }
    }

    /// How free a GPU is.
    GpuAvailability {
        attributes {
            /// The id by which the vendor's runtime selects the GPU.
            uuid: Option<String>,
            /// The GPU's free memory, in bytes.
            free_bytes: Option<u64>,
            /// The share of time that the GPU is working, from 0 to 1.
            busy: Option<f64>,
            /// The number of compute processes on the GPU. A desktop's programs and an idle MPS
            /// server do not count. It is absent if the GPU shows work that no listed process
            /// explains, and never 0 for a GPU that can run nothing.
            processes: Option<u32>,
            /// The GPU's temperature, in degrees Celsius.
            celsius: Option<f64>,
            /// Whether the GPU is being slowed for heat or by a fault in its power supply.
            throttled: Option<bool>,
            /// Memory errors that could not be corrected, since the driver was loaded.
            errors: Option<u64>,
            /// The limit that the driver sets on compute processes, if it sets one.
            compute_mode: Option<ComputeMode>,
            /// True if the driver asks for a reset of the GPU, or for a reboot.
            needs_reset: Option<bool>,
            /// Time since these values were read, in milliseconds.
            age_ms: Option<u64>,
        }
        children {
            /// The largest of the compute processes, as far as the driver lists them.
            holders: Vec<GpuHolder> = "holder",
        }
    }

    /// A compute process on a GPU. Only a client that may see `pids` is told who and what it is,
    /// and nobody is told if the driver's process ids may be those of another machine.
    GpuHolder [rare] {
        attributes {
            /// The process's id.
            pid: Option<u32>,
            /// The process's user: a name, or the id while no name is known.
            user: Option<String>,
            /// The name of the process's program.
            name: Option<String>,
            /// The GPU's memory that the process holds, in bytes.
            memory_bytes: Option<u64>,
            /// Time since the process started, in seconds.
            age_s: Option<f64>,
        }
    }

    /// What is claimed of a GPU that several ranks may share. The GPU is among the claimed `gpus`
    /// too, so a reader that knows no shares takes it for claimed as a whole.
    GpuShare [rare] {
        attributes {
            /// The GPU's UUID.
            uuid: String,
            /// The ranks that run on the GPU.
            ranks: Option<u32>,
            /// The GPU's memory that those ranks hold together, in bytes.
            memory_bytes: Option<u64>,
            /// The most ranks that may run on the GPU, those of other jobs included.
            max_ranks: Option<u32>,
            /// The GPU's memory that was there for all shares when the ranks were placed, in bytes.
            max_bytes: Option<u64>,
        }
    }
}

keywords! {
    /// A limit that the driver sets on a GPU's compute processes.
    ComputeMode {
        /// One process at a time may compute.
        Exclusive = "exclusive",
        /// No process may compute.
        Prohibited = "prohibited",
    }
}

impl GpuCapability {
    /// The value of the GPU's benchmark with this name.
    pub fn benchmark(&self, name: &str) -> Option<f64> {
        Benchmark::value_of(&self.benchmarks, name)
    }
}

impl GpuAvailability {
    /// Whether the driver lets a job run on the GPU at all.
    #[doc(hidden)]
    pub fn takes_jobs(&self) -> bool {
        self.needs_reset != Some(true) && self.compute_mode != Some(ComputeMode::Prohibited)
    }

    /// Whether the GPU takes jobs, and is known to have none.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        self.takes_jobs() && self.processes == Some(0)
    }
}

impl GpuHolder {
    pub(super) fn is_anonymous(&self) -> bool {
        self.pid.is_none() && self.user.is_none() && self.name.is_none()
    }
}

impl GpuShare {
    /// The memory that a further share may have, on a GPU of which `free_bytes` are free now.
    ///
    /// A rank may take its memory at any time, so what the shares hold is never free, whether or
    /// not it shows yet. If more is free than was there for all shares, other work has ended.
    #[doc(hidden)]
    pub fn bytes_left(&self, free_bytes: u64) -> u64 {
        let for_all_shares = self.max_bytes.unwrap_or(0).max(free_bytes);
        let unclaimed = for_all_shares.saturating_sub(self.memory_bytes.unwrap_or(0));
        unclaimed.min(free_bytes)
    }
}
