//! For whom the engine works.

use rollcall_mapper::Request;
use rollcall_schemas::model::{Cluster, Node};

use crate::claims::Actor;
use crate::os::machine::Machine;
use crate::os::user;

/// Who asks. That decides which node is the local one, and whose requests and claims are made.
#[derive(Debug, Clone)]
pub enum Caller {
    /// The user who runs this process, on this machine.
    ThisProcess,
    /// Another process, which asks through a service.
    Remote {
        /// The user who owns what is claimed or drained.
        actor: Actor,
        /// The caller's machine, if it has said which that is.
        machine: Option<Machine>,
    },
}

impl Caller {
    /// A remote caller of whom nothing is known.
    pub fn anonymous() -> Self {
        Self::Remote {
            actor: Actor::default(),
            machine: None,
        }
    }

    pub(super) fn is_this_process(&self) -> bool {
        matches!(self, Self::ThisProcess)
    }

    /// The machine that the caller is on, if that is known.
    pub(super) fn machine(&self) -> Option<Machine> {
        match self {
            Self::ThisProcess => Some(Machine::current()),
            Self::Remote { machine, .. } => machine.clone(),
        }
    }

    /// Marks the caller's machine as `local`, and no other node.
    pub(super) fn mark_local_node(&self, cluster: &mut Cluster) {
        let machine = self.machine();
        for node in &mut cluster.nodes {
            let is_local = machine.as_ref().is_some_and(|machine| machine.is(node));
            node.local = is_local.then_some(true);
        }
    }

    /// As [`Caller::with_user`]. To look the user up can be slow, so it is only done if one of `nodes`
    /// cares.
    pub(crate) async fn with_user_for<'a>(
        &self,
        request: &Request,
        mut nodes: impl Iterator<Item = &'a Node>,
    ) -> Request {
        if nodes.any(Node::tells_users_apart) {
            self.with_user(request).await
        } else {
            request.clone()
        }
    }

    /// Makes a request of this process its user's, unless it names one. A remote caller's request
    /// stays as it is, and never becomes that of the user who runs the service.
    pub(crate) async fn with_user(&self, request: &Request) -> Request {
        if self.is_this_process()
            && !request.has_user()
            && let Some(account) = user::current().await
        {
            return request.clone().user(&account.name, &account.groups);
        }
        request.clone()
    }
}
