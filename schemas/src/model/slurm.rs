//! What Slurm says of a node, which a client puts beside the node's own report.

use crate::Words;

elements! {
    /// A node as Slurm's controller has it. This is present only if Slurm was asked.
    SlurmNode {
        attributes {
            /// What Slurm calls the node.
            name: Option<String>,
            /// The state as `sinfo` shows it, such as `mixed`, `draining` or `idle~`.
            state: Option<String>,
            /// The base state and its flags, such as `idle drain powered_down`.
            flags: Option<Words>,
            /// Why the node is drained or down.
            reason: Option<String>,
            /// The user who gave the reason.
            reason_user: Option<String>,
            /// The CPUs that Slurm expects the node to have. They are threads or cores, as
            /// slurm.conf has it.
            cpus: Option<u32>,
            /// The CPUs that jobs hold.
            allocated_cpus: Option<u32>,
            /// The cores that Slurm expects the node to have.
            cores: Option<u32>,
            /// The threads that Slurm expects each core to have.
            threads_per_core: Option<u32>,
            /// The memory that Slurm expects the node to have, in bytes.
            memory_bytes: Option<u64>,
            /// The memory that jobs hold, in bytes.
            allocated_bytes: Option<u64>,
            /// The GPUs that Slurm expects the node to have.
            gpus: Option<u32>,
            /// The GPUs that jobs hold.
            allocated_gpus: Option<u32>,
            /// When Slurm was asked for all this, in seconds since 1970.
            asked_unix_s: Option<f64>,
            /// Why Slurm has not answered since. The rest is then old, or absent.
            error: Option<String>,
        }
        children {
            jobs: Vec<SlurmJob> = "job",
        }
    }

    /// A job that Slurm runs on a node.
    SlurmJob {
        attributes {
            /// The job's id.
            id: String,
            /// The job's user. A service tells this only to those who may see processes.
            user: Option<String>,
            /// The job's name. A service tells this only to those who may see processes.
            name: Option<String>,
            /// How many nodes the job has.
            nodes: Option<u32>,
            /// The CPUs that the job holds on all of its nodes together.
            cpus: Option<u32>,
            /// True if the job has asked for GPUs.
            has_gpus: Option<bool>,
            /// For how long the job had run when Slurm was asked, in seconds.
            run_s: Option<u64>,
            /// What was left of the job's time limit then, in seconds, if it has one.
            left_s: Option<u64>,
            /// True if the job is suspended. It then keeps its memory and its cards.
            suspended: Option<bool>,
        }
    }
}

/// The flags of a node that is not meant to answer.
const SWITCHED_OFF: [&str; 4] = [
    "powered_down",
    "powering_down",
    "powering_up",
    "reboot_issued",
];
/// The other flags and states of a node on which Slurm starts no job.
const CLOSED: [&str; 6] = [
    "drain",
    "down",
    "fail",
    "maintenance",
    "invalid_reg",
    "future",
];

impl SlurmNode {
    /// Whether the base state or a flag is this one.
    pub fn is(&self, flag: &str) -> bool {
        self.flags
            .as_ref()
            .is_some_and(|flags| flags.contains(flag))
    }

    /// Whether Slurm has powered the node down, or is starting it.
    #[doc(hidden)]
    pub fn is_switched_off(&self) -> bool {
        SWITCHED_OFF.iter().any(|flag| self.is(flag))
    }

    /// Whether Slurm keeps new jobs off the node.
    #[doc(hidden)]
    pub fn is_closed(&self) -> bool {
        self.is_switched_off() || CLOSED.iter().any(|flag| self.is(flag))
    }

    /// Whether more CPUs are held than the jobs that Slurm has listed can hold here. With
    /// `PrivateData=jobs`, it lists only the caller's.
    #[doc(hidden)]
    pub fn has_unlisted_jobs(&self) -> bool {
        let running = self.jobs.iter().filter(|job| job.suspended != Some(true));
        let listed_cpus: u64 = running.map(|job| u64::from(job.cpus.unwrap_or(0))).sum();
        listed_cpus < self.allocated_cpus.unwrap_or(0).into()
    }

    /// Whether the node has a job with a user or a name.
    pub(super) fn names_holders(&self) -> bool {
        let mut jobs = self.jobs.iter();
        jobs.any(|job| job.user.is_some() || job.name.is_some())
    }

    pub(super) fn hide_holders(&mut self) {
        for job in &mut self.jobs {
            job.user = None;
            job.name = None;
        }
    }
}
