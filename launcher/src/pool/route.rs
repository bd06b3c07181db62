//! The ways to a node's agent.

use std::process::Command;

use rollcall_ssh::{Channel, Role, Ssh, SshError, Target};

/// With these, the agent's step shares the job's resources and may use all of them on its node.
const SRUN_FLAGS: [&str; 5] = [
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--nodes=1",
    "--ntasks=1",
];

/// How a node is reached.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// It is this machine.
    Here,
    /// By ssh.
    Ssh(Target),
    /// As a step of the Slurm job that this process is in, on the node of this name.
    Srun(String),
}

impl Route {
    pub(super) async fn start_agent(&self, ssh: &Ssh) -> Result<Channel, SshError> {
        match self {
            Self::Here => ssh.open_here(Role::Node),
            Self::Ssh(target) => ssh.open(target, Role::Node).await,
            Self::Srun(node) => {
                let mut srun = Command::new("srun");
                srun.args(SRUN_FLAGS).args(["--nodelist", node]);
                ssh.open_through(srun, node, Role::Node).await
            }
        }
    }
}
