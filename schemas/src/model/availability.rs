//! The `availability` section, which says how much of the node is free now.

use super::gpu::{GpuAvailability, GpuHolder, GpuShare};
use crate::{IdSet, Words};

sections! {
    /// How much of the node is free now.
    Availability {
        attributes {
            /// Time since the sample was taken, in milliseconds.
            age_ms: Option<u64>,
            /// The time over which `free_cores` was measured, in milliseconds.
            window_ms: Option<u64>,
            /// True while the daemon's benchmark runs. The benchmark yields to any job, so what it
            /// uses counts as free.
            benchmarking: Option<bool>,
            /// Time since the node's claims were read, in milliseconds. If this is absent, the lack
            /// of a `claim` does not show that there is none.
            claims_age_ms: Option<u64>,
        }
        children {
            cpu: Option<CpuAvailability> = "cpu",
            memory: Option<MemoryAvailability> = "memory",
            network: Option<NetworkTraffic> = "network",
            storage: Option<StorageTraffic> = "storage",
            scratch: Vec<Scratch> = "scratch",
            hung_mounts: Vec<HungMount> = "hung_mount",
            thermal: Option<Thermal> = "thermal",
            gpus: Vec<GpuAvailability> = "gpu",
            readings: Vec<Reading> = "reading",
            claims: Vec<NodeClaim> = "claim",
            /// Present only on a node that limits its users one by one.
            user_limits: Vec<UserLimit> = "user_limit",
        }
    }
}

elements! {
    /// How free the processors are.
    CpuAvailability {
        attributes {
            /// The free shares of the usable physical cores, summed, and capped by unused quota.
            free_cores: Option<f64>,
            /// The usable cores that are at least half free, each named by its lowest usable
            /// logical CPU.
            free_core_ids: Option<IdSet>,
            /// The load average over 1 minute, in tasks.
            load1: Option<f64>,
            /// The same over 15 minutes.
            load15: Option<f64>,
            /// The share of the CPUs' time that the hypervisor gave to others, from 0 to 1.
            stolen: Option<f64>,
            /// The share of the last 10 s in which some task waited for a CPU, from 0 to 1.
            pressure: Option<f64>,
        }
    }

    /// How free the memory is.
    MemoryAvailability {
        attributes {
            /// What a new job can take without swapping or passing a cgroup's limit, in bytes.
            available_bytes: Option<u64>,
            /// True if `available_bytes` is an estimate, because the kernel gives no credible
            /// figure or because ZFS's cache was added.
            estimated: Option<bool>,
            /// Free swap space, in bytes.
            swap_free_bytes: Option<u64>,
            /// Bytes read back from swap each second.
            swap_in_bytes_per_s: Option<u64>,
            /// Bytes written to swap each second.
            swap_out_bytes_per_s: Option<u64>,
            /// The share of the last 10 s in which some task waited for memory, from 0 to 1.
            pressure: Option<f64>,
        }
    }

    /// The traffic of the network interfaces in `capability`, together. RDMA traffic is not
    /// counted.
    NetworkTraffic {
        attributes {
            /// Bytes received each second.
            rx_bytes_per_s: Option<u64>,
            /// Bytes sent each second.
            tx_bytes_per_s: Option<u64>,
            /// Packets that failed each second, in either direction.
            errors_per_s: Option<f64>,
        }
    }

    /// The traffic of the whole disks, together. Partitions, RAID and mapped devices are left out,
    /// since their traffic would count twice.
    StorageTraffic {
        attributes {
            /// Bytes read each second.
            read_bytes_per_s: Option<u64>,
            /// Bytes written each second.
            write_bytes_per_s: Option<u64>,
            /// The share of time that the busiest disk was working, from 0 to 1.
            busy: Option<f64>,
            /// The share of the last 10 s in which some task waited for I/O, from 0 to 1.
            pressure: Option<f64>,
        }
    }

    /// A directory in which jobs keep temporary files.
    Scratch {
        attributes {
            /// The directory.
            path: Option<String>,
            /// The size of its file system, in bytes.
            total_bytes: Option<u64>,
            /// What an ordinary user can still write there, in bytes.
            free_bytes: Option<u64>,
            /// Time since these values were read, in milliseconds.
            age_ms: Option<u64>,
        }
    }

    /// A file system that does not respond.
    HungMount [rare] {
        attributes {
            /// The mount point.
            path: Option<String>,
            /// How long the daemon had been waiting for it at the last check, in seconds.
            waiting_s: Option<f64>,
        }
    }

    /// How hot the processors are.
    Thermal {
        attributes {
            /// The hottest sensor, in degrees Celsius.
            celsius: Option<f64>,
            /// How often a CPU has been slowed for heat since boot, summed over the CPUs.
            throttle_events: Option<u64>,
            /// Whether a CPU has been slowed for heat since the previous reading.
            throttled: Option<bool>,
            /// Time since these values were read, in milliseconds.
            age_ms: Option<u64>,
        }
    }

    /// A number that a probe has read.
    Reading [rare] {
        attributes {
            /// What was read.
            name: Option<String>,
            /// The number, in `unit`.
            value: Option<f64>,
            /// The unit, such as `W`.
            unit: Option<String>,
            /// Time since these values were read, in seconds.
            age_s: Option<f64>,
        }
    }

    /// What a running job holds of this node. The claim ends with the job's last process here.
    NodeClaim [rare] {
        attributes {
            /// What names the claim. It is the same on each of the job's nodes.
            id: Option<String>,
            /// The job's user, as the kernel tells it: a name, or the id while no name is known.
            /// Only a client that may see `pids` gets this.
            user: Option<String>,
            /// The job's name. Only a client that may see `pids` gets this.
            name: Option<String>,
            /// The physical cores that the job holds.
            cores: Option<u32>,
            /// The cores that the job was given, each named by its lowest CPU.
            core_ids: Option<IdSet>,
            /// The memory that the job holds, in bytes.
            memory_bytes: Option<u64>,
            /// The UUIDs of the GPUs that the job holds.
            gpus: Option<Words>,
            /// Time since the claim was taken, in seconds.
            age_s: Option<f64>,
            /// The node's cores that were busy when the job was placed.
            used_cores: Option<f64>,
            /// The node's memory that was in use when the job was placed, in bytes.
            used_bytes: Option<u64>,
            /// The batch job in which the claim was made.
            allocation: Option<String>,
            /// True while the job waits for its other nodes. It gives the claim up if it does not
            /// get them all.
            pending: Option<bool>,
            /// True for the claim of a sweep, which gives it up between two tasks if another job
            /// waits.
            yields: Option<bool>,
            /// How long after the claim was taken the job reaches its time limit, in seconds.
            time_limit_s: Option<u64>,
        }
        children {
            /// Those of `gpus` of which the job holds only a share.
            gpu_shares: Vec<GpuShare> = "gpu_share",
        }
    }
}

elements! {
    /// What one user's jobs may take of the node together, and what is left of that. A figure is
    /// absent if the user has no such limit.
    UserLimit [rare] {
        attributes {
            /// The 32-bit FNV-1a checksum of the user's name, by which a client finds its own entry.
            /// The entry without one holds for all users who have none.
            user_key: Option<u32>,
            /// The user's name, or the id while no name is known. Only a client that may see `pids`
            /// gets this.
            user: Option<String>,
            /// True for the user in whose login the node is being read, as over ssh.
            own: Option<bool>,
            /// The physical cores that the user may use.
            usable_cores: Option<u32>,
            /// If the user is kept to some CPUs, those CPUs.
            cpu_ids: Option<IdSet>,
            /// How many of `usable_cores` the user does not use now.
            free_cores: Option<f64>,
            /// The cores that the user's claims hold.
            claimed_cores: Option<u32>,
            /// The memory that the user may use, in bytes.
            usable_bytes: Option<u64>,
            /// How much of `usable_bytes` the user does not use now.
            available_bytes: Option<u64>,
            /// The memory that the user's claims hold, in bytes.
            claimed_bytes: Option<u64>,
        }
    }
}

impl UserLimit {
    /// The `user_key` of the user with this name.
    #[doc(hidden)]
    pub fn key_of(name: &str) -> u32 {
        let mut key = 0x811c_9dc5_u32;
        for byte in name.bytes() {
            key = (key ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        }
        key
    }
}

impl NodeClaim {
    /// Whether the job holds the GPU with this UUID.
    #[doc(hidden)]
    pub fn holds_gpu(&self, uuid: &str) -> bool {
        self.gpus.as_ref().is_some_and(|uuids| uuids.contains(uuid))
    }
}

impl Availability {
    /// Removes who and what from the claims, the GPUs' holders and the users' limits, and leaves
    /// their amounts.
    #[doc(hidden)]
    pub fn hide_holders(&mut self) {
        for claim in &mut self.claims {
            claim.user = None;
            claim.name = None;
        }
        for limit in &mut self.user_limits {
            limit.user = None;
        }
        for holder in self.gpus.iter_mut().flat_map(|gpu| &mut gpu.holders) {
            holder.pid = None;
            holder.user = None;
            holder.name = None;
        }
    }

    /// Whether [`Availability::hide_holders`] has anything to remove.
    pub(super) fn names_holders(&self) -> bool {
        let is_named = |claim: &NodeClaim| claim.user.is_some() || claim.name.is_some();
        let mut gpu_holders = self.gpus.iter().flat_map(|gpu| &gpu.holders);
        self.claims.iter().any(is_named)
            || !gpu_holders.all(GpuHolder::is_anonymous)
            || self.user_limits.iter().any(|limit| limit.user.is_some())
    }

    /// Free physical cores.
    pub fn free_cores(&self) -> Option<f64> {
        self.cpu.as_ref()?.free_cores
    }

    /// Memory that a new job can take, in bytes.
    pub fn available_bytes(&self) -> Option<u64> {
        self.memory.as_ref()?.available_bytes
    }
}
