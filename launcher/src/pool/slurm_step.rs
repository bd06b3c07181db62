//! A step of the Slurm job that this process is in.

use std::ffi::OsString;
use std::process::Command;

/// With these, a step shares the job's resources, may use all of them on its nodes, and has one task
/// on each node.
const FLAGS: [&str; 7] = [
    "--quiet",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--ntasks-per-node=1",
    "--mpi=none",
    "--export=ALL",
];

/// The beginnings of the names of variables from which `srun` would take the shape of its tasks, or
/// what to do with their output. They are meant for the job's own tasks.
const TASK_VARIABLES: [&str; 28] = [
    "SLURM_CPUS_PER_",
    "SLURM_CPU_BIND",
    "SLURM_DIST",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_GPUS",
    "SLURM_GPU_BIND",
    "SLURM_GRES",
    "SLURM_HET_SIZE",
    "SLURM_HINT",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_MEM_BIND",
    "SLURM_MEM_PER_",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_OVERCOMMIT",
    "SLURM_PACK_SIZE",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STEP_GRES",
    "SLURM_THREADS_PER_CORE",
    "SLURM_TRES_",
    "SRUN_CPUS_PER_TASK",
    "SRUN_ERROR",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
];

/// The variables that name the job's cards on this node. On another, they may name another job's.
const GPU_VARIABLES: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "ZE_AFFINITY_MASK",
];

/// A step that has all that the job has on some of its nodes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SlurmStep {
    /// What Slurm calls the nodes.
    pub nodes: Vec<String>,
    /// The flags of `srun` that ask for the job's GPUs there.
    pub gpu_flags: Vec<String>,
}

impl SlurmStep {
    /// The `srun` that starts the step. The step's own command has yet to be appended.
    pub fn srun(&self) -> Command {
        let count = self.nodes.len();
        let mut srun = Command::new("srun");
        srun.args(FLAGS)
            .arg(format!("--nodes={count}"))
            .arg(format!("--ntasks={count}"))
            .arg(format!("--nodelist={}", self.nodes.join(",")))
            .args(&self.gpu_flags);
        for name in Self::unwanted_variables() {
            srun.env_remove(name);
        }
        srun
    }

    /// Those of this process's variables that the step's `srun` must not inherit.
    pub fn unwanted_variables() -> impl Iterator<Item = OsString> {
        let names = std::env::vars_os().map(|(name, _)| name);
        names.filter(|name| {
            let name = name.to_string_lossy();
            let mut prefixes = TASK_VARIABLES.iter();
            // A job inherits those of a heterogeneous job from which it was submitted.
            let is_of_component = name.contains("_HET_GROUP_") || name.contains("_PACK_GROUP_");
            prefixes.any(|prefix| name.starts_with(prefix))
                || GPU_VARIABLES.contains(&&*name)
                || is_of_component
        })
    }
}
