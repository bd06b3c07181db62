//! The `pids` section.

sections! {
    /// The processes.
    Pids {
        attributes {
            /// Time since they were read, in milliseconds.
            age_ms: Option<u64>,
            /// The time over which `cpu` was measured, in milliseconds. Without it, that is each process's life.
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
            /// Its id.
            pid: Option<u32>,
            /// Its parent's id.
            ppid: Option<u32>,
            /// The id of the user that it runs as.
            uid: Option<u32>,
            /// That user's name, once it has been looked up.
            user: Option<String>,
            /// Its name, which the kernel cuts to 15 bytes.
            name: Option<String>,
            /// The kernel's letter for its state: `R` running, `S` asleep, `D` waiting for I/O, `Z` ended.
            state: Option<String>,
            /// How many CPUs' worth of time it uses.
            cpu: Option<f64>,
            /// Its memory in RAM, in bytes.
            rss_bytes: Option<u64>,
            /// How many threads it has.
            threads: Option<u32>,
            /// Time since it started, in seconds.
            run_s: Option<u64>,
            /// The start of its command line, if the daemon's config allows it.
            command: Option<String>,
        }
    }
}
