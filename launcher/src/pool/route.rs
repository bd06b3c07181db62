//! The ways to a node's agent.

use rollcall_ssh::{Channel, Role, Ssh, SshError, Target};

use super::slurm_step::SlurmStep;

/// How a node is reached.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// It is this machine.
    Here,
    /// By ssh.
    Ssh(Target),
    /// As a step of the Slurm job that this process is in, which has that one node.
    Srun(SlurmStep),
}

impl Route {
    pub(super) async fn start_agent(&self, ssh: &Ssh) -> Result<Channel, SshError> {
        match self {
            Self::Here => ssh.open_here(Role::Node),
            Self::Ssh(target) => ssh.open(target, Role::Node).await,
            Self::Srun(step) => {
                let node = step.nodes.concat();
                ssh.open_through(step.srun(), &node, Role::Node).await
            }
        }
    }
}
