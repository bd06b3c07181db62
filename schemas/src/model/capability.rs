//! The `capability` section, which says what the node can do.

use super::benchmark::Benchmark;
use super::gpu::GpuCapability;
use crate::{IdSet, Words};

sections! {
    /// What the node can do. This changes rarely, and `revision` in `status` changes with it.
    Capability {
        attributes {
            /// How many GPUs the node has results of benchmarks for, if it lists no GPU now.
            former_gpus: Option<u32>,
        }
        children {
            cpu: Option<CpuCapability> = "cpu",
            memory: Option<MemoryCapability> = "memory",
            os: Option<Os> = "os",
            links: Vec<Link> = "link",
            /// At most 32, with the one first at which other nodes most likely reach this one.
            addresses: Vec<Address> = "address",
            gpus: Vec<GpuCapability> = "gpu",
            benchmarks: Vec<Benchmark> = "benchmark",
            labels: Vec<Label> = "label",
            losses: Vec<HardwareLoss> = "loss",
        }
    }
}

elements! {
    /// The node's processors.
    CpuCapability {
        attributes {
            /// The architecture, as `uname -m` names it.
            arch: Option<String>,
            /// The model name.
            model: Option<String>,
            /// Physical packages.
            sockets: Option<u32>,
            /// Physical cores that are online.
            cores: Option<u32>,
            /// Logical CPUs that are online.
            threads: Option<u32>,
            /// Physical cores that cpusets and cgroup limits leave for jobs.
            usable_cores: Option<u32>,
            /// The usable cores by their lowest usable CPUs, socket by socket, as in `0,2,1,3` or
            /// `0-47`.
            core_order: Option<String>,
            /// The tightest cgroup quota, in CPUs' worth of time. Absent if there is none.
            quota_cpus: Option<f64>,
            /// The highest clock that the kernel states, in MHz.
            mhz: Option<f64>,
            /// The size of one level 1 data cache, in bytes.
            l1d_bytes: Option<u64>,
            /// The size of one level 2 cache, in bytes.
            l2_bytes: Option<u64>,
            /// The size of one level 3 cache, in bytes.
            l3_bytes: Option<u64>,
            /// The x86-64 micro-architecture level, from 1 to 4.
            x86_64_level: Option<u32>,
            /// The features that every core has, as /proc/cpuinfo names them.
            flags: Option<Words>,
        }
        children {
            classes: Vec<CoreClass> = "class",
            numa_nodes: Vec<NumaCpus> = "numa_node",
        }
    }

    /// The CPUs of one NUMA node. These are listed only if several NUMA nodes have CPUs.
    NumaCpus [rare] {
        attributes {
            /// The kernel's number of the NUMA node, as a GPU's `numa_node` has it.
            id: Option<u32>,
            /// Its logical CPUs.
            cpu_ids: Option<IdSet>,
        }
    }

    /// One kind of core of a hybrid CPU. The fastest kind is listed first, and gives the parent its
    /// clock and caches.
    CoreClass [rare] {
        attributes {
            /// Physical cores of this kind.
            cores: Option<u32>,
            /// Their logical CPUs.
            cpu_ids: Option<IdSet>,
            /// The highest clock among them, in MHz.
            mhz: Option<f64>,
            /// The size of one of their level 2 caches, in bytes.
            l2_bytes: Option<u64>,
        }
    }

    /// The node's memory.
    MemoryCapability {
        attributes {
            /// The memory that the kernel manages, in bytes.
            total_bytes: Option<u64>,
            /// The memory that cgroup limits leave for jobs, in bytes.
            usable_bytes: Option<u64>,
            /// NUMA nodes, including those without memory or without CPUs.
            numa_nodes: Option<u32>,
            /// Swap space, in bytes.
            swap_bytes: Option<u64>,
        }
    }

    /// The node's operating system, and any hypervisor or container around it.
    Os {
        attributes {
            /// The distribution and its version.
            name: Option<String>,
            /// The kernel's release, as `uname -r` gives it.
            kernel: Option<String>,
            /// The hypervisor, such as `kvm`; `other` if it is not known which, and `none` on bare
            /// metal.
            virtualisation: Option<String>,
            /// The kind of container, such as `docker`, if the daemon is in one.
            container: Option<String>,
        }
    }

    /// A network interface, or a port of an InfiniBand adapter.
    Link {
        attributes {
            /// The interface, or the adapter and port, as in `mlx5_0/1`.
            name: Option<String>,
            /// `ethernet`, `wireless`, `infiniband` or `other`.
            kind: Option<String>,
            /// The kernel's word for the link's state. `up` and `active` mean that the link works.
            state: Option<String>,
            /// The negotiated speed, in Mbit/s.
            speed_mbit: Option<u64>,
            /// The largest packet, in bytes.
            mtu_bytes: Option<u64>,
        }
    }

    /// An address of the node that is neither loopback nor link-local.
    Address [rare] {
        attributes {
            /// The IPv4 or IPv6 address.
            ip: Option<String>,
            /// The length of its network's prefix, in bits.
            prefix: Option<u32>,
            /// The interface that has the address, such as `ib0`.
            interface: Option<String>,
            /// True if the interface is a bridge or a link to containers or guests, such as
            /// `docker0`. Other nodes cannot reach such an address.
            internal: Option<bool>,
        }
    }

    /// Hardware that the node has had, and has no longer.
    HardwareLoss [rare] {
        attributes {
            /// `cores` or `gpus`; `memory`, in bytes; or the speed of one `ethernet` or `infiniband`
            /// link, in Mbit/s.
            part: String,
            /// How much the node had.
            had: Option<u64>,
            /// How much it has now.
            has: Option<u64>,
            /// When the node first noticed a loss, in seconds since 1970.
            since_unix_s: Option<u64>,
        }
    }

    /// A fact about the node that requests can select by.
    Label {
        attributes {
            /// The key, such as `rack`.
            name: Option<String>,
            /// The value, such as `a3`.
            value: Option<String>,
            /// For a label that a probe gave, the time since the probe ran, in seconds.
            age_s: Option<f64>,
        }
    }
}

impl Capability {
    /// The physical cores that jobs may use. If the node states no limit, these are all of them.
    pub fn usable_cores(&self) -> Option<u32> {
        self.cpu
            .as_ref()
            .and_then(|cpu| cpu.usable_cores.or(cpu.cores))
    }

    /// The memory that jobs may use, in bytes. If the node states no limit, this is all of it.
    pub fn usable_bytes(&self) -> Option<u64> {
        self.memory
            .as_ref()
            .and_then(|memory| memory.usable_bytes.or(memory.total_bytes))
    }

    /// The value of the benchmark with this name.
    pub fn benchmark(&self, name: &str) -> Option<f64> {
        Benchmark::value_of(&self.benchmarks, name)
    }
}
