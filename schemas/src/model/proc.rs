//! The `proc` group: the kernel's raw counters. Rates belong to `availability`.

use std::sync::Arc;

use super::processes::Pids;
use super::storage::{Diskstats, Mounts};
use crate::Words;

sections! {
    /// The sections of the `proc` group, which carry the kernel's raw counters.
    Proc {
        children {
            cpuinfo: Option<Arc<Cpuinfo>> = "cpuinfo",
            loadavg: Option<Arc<Loadavg>> = "loadavg",
            meminfo: Option<Arc<Meminfo>> = "meminfo",
            net: Option<Arc<Net>> = "net",
            stat: Option<Arc<Stat>> = "stat",
            uptime: Option<Arc<Uptime>> = "uptime",
            /// The kernel's version, from /proc/version.
            version: Option<String> = "version",
            diskstats: Option<Arc<Diskstats>> = "diskstats",
            pressure: Option<Arc<Pressure>> = "pressure",
            mounts: Option<Arc<Mounts>> = "mounts",
            vmstat: Option<Arc<Vmstat>> = "vmstat",
            pids: Option<Arc<Pids>> = "pids",
        }
    }

    /// /proc/cpuinfo. What it gives differs from one architecture to the next.
    Cpuinfo {
        attributes {
            /// Time since the file was read, in milliseconds.
            age_ms: Option<u64>,
            /// The features that every processor has.
            flags: Option<Words>,
        }
        children {
            processors: Vec<Processor> = "processor",
        }
    }

    /// /proc/loadavg. Load also counts tasks that wait for a disk or NFS, so it is not CPU demand.
    Loadavg {
        attributes {
            /// The load average over 1 minute, in tasks.
            load1: Option<f64>,
            /// The load average over 5 minutes, in tasks.
            load5: Option<f64>,
            /// The load average over 15 minutes, in tasks.
            load15: Option<f64>,
            /// Threads that can run now.
            runnable: Option<u64>,
            /// Threads that exist.
            tasks: Option<u64>,
            /// The process id that was last given out.
            last_pid: Option<u64>,
        }
    }

    /// /proc/meminfo.
    Meminfo {
        children {
            fields: Vec<MeminfoField> = "field",
        }
    }

    /// /proc/net/dev.
    Net {
        children {
            interfaces: Vec<Interface> = "interface",
        }
    }

    /// /proc/stat.
    Stat {
        attributes {
            /// How many ticks make a second.
            ticks_per_s: Option<u64>,
            /// Interrupts since boot.
            interrupts: Option<u64>,
            /// Context switches since boot.
            context_switches: Option<u64>,
            /// The time of boot, in seconds since 1970.
            boot_unix_s: Option<u64>,
            /// Processes and threads made since boot.
            forks: Option<u64>,
            /// Threads that can run now.
            procs_running: Option<u64>,
            /// Threads that wait for I/O now.
            procs_blocked: Option<u64>,
        }
        children {
            total: Option<CpuTimes> = "total",
            cpus: Vec<CpuTimes> = "cpu",
        }
    }

    /// /proc/pressure. It is empty if the kernel keeps no such figures.
    Pressure {
        children {
            stalls: Vec<Stall> = "stall",
        }
    }

    /// The paging counters of /proc/vmstat, since boot.
    Vmstat {
        attributes {
            /// KiB read from disk.
            pgpgin: Option<u64>,
            /// KiB written to disk.
            pgpgout: Option<u64>,
            /// Pages swapped in.
            pswpin: Option<u64>,
            /// Pages swapped out.
            pswpout: Option<u64>,
            /// Page faults.
            pgfault: Option<u64>,
            /// Page faults that waited for a disk.
            pgmajfault: Option<u64>,
            /// Processes killed for lack of memory.
            oom_kill: Option<u64>,
        }
    }

    /// /proc/uptime.
    Uptime {
        attributes {
            /// Seconds since boot.
            up_s: Option<f64>,
            /// Seconds spent idle, summed over all CPUs.
            idle_s: Option<f64>,
        }
    }
}

elements! {
    /// One logical CPU, as /proc/cpuinfo describes it.
    Processor {
        attributes {
            /// The kernel's number for the CPU.
            id: Option<u32>,
            /// The CPU's maker.
            vendor: Option<String>,
            /// The CPU's model name.
            model: Option<String>,
            /// The CPU's clock at the time of reading, in MHz.
            mhz: Option<f64>,
        }
    }

    /// How much tasks have had to wait for one resource.
    Stall {
        attributes {
            /// `cpu`, `memory`, `io` or `irq`.
            resource: Option<String>,
            /// Who waited: `some` tasks, or the `full` set of those that could run.
            scope: Option<String>,
            /// The time spent waiting, as a part of the last 10 s, in per cent.
            avg10: Option<f64>,
            /// The time spent waiting, as a part of the last 60 s, in per cent.
            avg60: Option<f64>,
            /// The time spent waiting, as a part of the last 300 s, in per cent.
            avg300: Option<f64>,
            /// The time spent waiting since boot, in microseconds.
            total_us: Option<u64>,
        }
    }

    /// One line of /proc/meminfo.
    MeminfoField {
        attributes {
            /// The kernel's name, such as `MemTotal`.
            name: Option<String>,
            /// The value in bytes, if it is a size.
            bytes: Option<u64>,
            /// The value, if it is a number of things.
            count: Option<u64>,
        }
    }

    /// A network interface's counters since it was made.
    Interface {
        attributes {
            /// The interface's name.
            name: Option<String>,
            /// Bytes received.
            rx_bytes: Option<u64>,
            /// Packets received.
            rx_packets: Option<u64>,
            /// Packets received with errors.
            rx_errors: Option<u64>,
            /// Packets received and dropped.
            rx_dropped: Option<u64>,
            /// Bytes sent.
            tx_bytes: Option<u64>,
            /// Packets sent.
            tx_packets: Option<u64>,
            /// Packets that failed to be sent.
            tx_errors: Option<u64>,
            /// Packets dropped before sending.
            tx_dropped: Option<u64>,
        }
    }

    /// How one logical CPU, or all together, spent the time since boot.
    CpuTimes {
        attributes {
            /// The kernel's number for the CPU.
            id: Option<u32>,
            /// Ticks in user mode, with `guest`.
            user: Option<u64>,
            /// Ticks in user mode at low priority, with `guest_nice`.
            nice: Option<u64>,
            /// Ticks in the kernel.
            system: Option<u64>,
            /// Ticks idle.
            idle: Option<u64>,
            /// Ticks idle while I/O was outstanding.
            iowait: Option<u64>,
            /// Ticks serving interrupts.
            irq: Option<u64>,
            /// Ticks serving soft interrupts.
            softirq: Option<u64>,
            /// Ticks that the hypervisor gave to others.
            steal: Option<u64>,
            /// Ticks running virtual machines.
            guest: Option<u64>,
            /// Ticks running virtual machines at low priority.
            guest_nice: Option<u64>,
        }
    }
}

impl Meminfo {
    /// The size with this name, in bytes.
    pub fn bytes(&self, name: &str) -> Option<u64> {
        self.fields
            .iter()
            .find(|field| field.name.as_deref() == Some(name))?
            .bytes
    }
}
