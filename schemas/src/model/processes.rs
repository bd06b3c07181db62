//! The `pids` section.

sections! {
    /// The node's processes.
    Pids {
        attributes {
            /// Time since the processes were read, in milliseconds.
            age_ms: Option<u64>,
            /// The time over which `cpu` was measured, in milliseconds. If this is absent, `cpu` is
            /// measured over each process's whole life.
            window_ms: Option<u64>,
            /// True if /proc hides other users' processes from the daemon.
            restricted: Option<bool>,
        }
        children {
            processes: Vec<Process> = "process",
        }
    }
}

elements! {
    /// One process, with all its threads.
    Process {
        attributes {
            /// The process id.
            pid: Option<u32>,
            /// The parent's process id.
            ppid: Option<u32>,
            /// The id of the user that the process runs as.
            uid: Option<u32>,
            /// That user's name, once it has been looked up.
            user: Option<String>,
            /// The process's name, which the kernel cuts to 15 bytes.
            name: Option<String>,
            /// The kernel's letter for the process's state: `R` running, `S` asleep, `D` waiting
            /// for I/O, `Z` ended.
            state: Option<String>,
            /// How many CPUs' worth of time the process uses.
            cpu: Option<f64>,
            /// The process's resident memory, in bytes.
            rss_bytes: Option<u64>,
            /// How many threads the process has.
            threads: Option<u32>,
            /// Time since the process started, in seconds.
            run_s: Option<u64>,
            /// The start of the command line, if the daemon's config allows it.
            command: Option<String>,
        }
    }
}
