//! The sections of the `proc` group that concern disks and file systems.

sections! {
    /// /proc/diskstats.
    Diskstats {
        children {
            disks: Vec<Disk> = "disk",
        }
    }

    /// The mounted file systems that hold files, without the kernel's own.
    Mounts {
        attributes {
            /// Time since the file systems were checked, in milliseconds.
            age_ms: Option<u64>,
        }
        children {
            mounts: Vec<Mount> = "mount",
        }
    }
}

elements! {
    /// A block device's counters since boot. A sector is 512 bytes.
    Disk {
        attributes {
            /// The kernel's name for the device.
            name: Option<String>,
            /// Reads completed.
            reads: Option<u64>,
            /// Reads that were merged with another.
            reads_merged: Option<u64>,
            /// Sectors read.
            read_sectors: Option<u64>,
            /// Time spent by all reads, in milliseconds.
            read_ms: Option<u64>,
            /// Writes completed.
            writes: Option<u64>,
            /// Writes that were merged with another.
            writes_merged: Option<u64>,
            /// Sectors written.
            write_sectors: Option<u64>,
            /// Time spent by all writes, in milliseconds.
            write_ms: Option<u64>,
            /// Requests in progress now.
            in_flight: Option<u64>,
            /// Time with any request in progress, in milliseconds.
            busy_ms: Option<u64>,
            /// `busy_ms`, weighted by the number of requests, in milliseconds.
            weighted_ms: Option<u64>,
        }
    }

    /// A mounted file system.
    Mount {
        attributes {
            /// The mount point.
            path: Option<String>,
            /// The file system's type, such as `ext4` or `nfs4`.
            fstype: Option<String>,
            /// Whether the file system is mounted read-only.
            read_only: Option<bool>,
            /// Whether the file system answered when asked for its size. False means that it hangs
            /// or is broken.
            responds: Option<bool>,
            /// For a file system that hangs, how long the daemon has been waiting for it, in
            /// seconds.
            waiting_s: Option<f64>,
            /// The file system's size, in bytes.
            total_bytes: Option<u64>,
            /// What an ordinary user can still write, in bytes.
            free_bytes: Option<u64>,
            /// How many more files the file system can hold, if it has a limit.
            free_files: Option<u64>,
            /// Why the sizes are absent, for a person.
            reason: Option<String>,
        }
    }
}
