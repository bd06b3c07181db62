//! Has a service map and claim, so that only the placement travels and not every node's report.

use rollcall_mapper::{Placement, Request};

use crate::api::{MapBody, RefusalCode, RequestFields};
use crate::engine::{Caller, Engine, MAX_CHOICES, Machine};
use crate::error::Error;
use crate::inventory::Source;
use crate::remote::{CallError, Placed, Remote, node_set};
use crate::store::{Claim, Lease};

/// A service that places requests in an engine's stead.
pub(crate) struct ViaService<'a> {
    engine: &'a Engine,
    remote: &'a Remote,
    wants_reasons: bool,
}

impl<'a> ViaService<'a> {
    /// Returns `None` unless the nodes come from a service that can place for `engine`.
    pub(crate) fn of(engine: &'a Engine, wants_reasons: bool) -> Option<Self> {
        let Source::Service(remote) = &*engine.inventory.source else {
            return None;
        };
        // A service knows nothing of batch jobs, and would take an empty selection for all hosts.
        if engine.allocation.is_some() || engine.inventory.selects_none() {
            return None;
        }
        Some(Self {
            engine,
            remote,
            wants_reasons,
        })
    }

    pub(crate) async fn map(&self, request: &Request) -> Result<Placement, Error> {
        if self.chooses_here() {
            return self.engine.map(&Caller::ThisProcess, request).await;
        }
        match self.remote.map(&self.body(request).await).await? {
            Placed::Granted(placement) => Ok(placement),
            Placed::NoFit(no_fit) => Err(no_fit.into()),
            Placed::ChoiceTaken => Err(Error::of_choices_taken()),
        }
    }

    /// If the choice is made here, the service grants it if it still has room.
    pub(crate) async fn claim(
        &self,
        request: &Request,
        lease: &Lease,
    ) -> Result<(Placement, Claim), Error> {
        let mut replaces = self.engine.hints.replaces.clone();
        for _ in 0..MAX_CHOICES {
            let mut body = self.body(request).await;
            body.replaces.clone_from(&replaces);
            if self.chooses_here() {
                body.ask_for(&self.engine.map(&Caller::ThisProcess, request).await?);
            }
            match self.remote.claim(body, lease).await {
                Ok(Placed::Granted(granted)) => return Ok(granted),
                Ok(Placed::NoFit(no_fit)) => return Err(no_fit.into()),
                Ok(Placed::ChoiceTaken) => {}
                Err(error) => match replaces.take() {
                    // An older service cannot swap claims, so the old one has to go first.
                    Some(old_id) if is_refusal_of_replaces(&error) => {
                        self.engine.store.release(&old_id).await?;
                    }
                    _ => return Err(error.into()),
                },
            }
        }
        Err(Error::of_choices_taken())
    }

    /// A scheduler runs in this process, and the service need not know what Slurm has told it.
    fn chooses_here(&self) -> bool {
        self.engine.scheduler.is_some() || self.engine.inventory.slurm.is_some()
    }

    async fn body(&self, request: &Request) -> MapBody {
        let request = Caller::ThisProcess.with_user(request).await;
        let inventory = &self.engine.inventory;
        MapBody {
            request: RequestFields::of(&request),
            hosts: inventory.only.as_ref().map(node_set::of_hosts),
            exclude: Some(node_set::of_hosts(&inventory.excluded)),
            machine: Some(Machine::current()),
            reasons: Some(self.wants_reasons),
            details: Some(true),
            format: None,
            assign: None,
            replaces: None,
        }
    }
}

/// The service of 0.1.0 has no code for an unknown key. It starts its message with that key.
fn is_refusal_of_replaces(error: &CallError) -> bool {
    error.refusal().is_some_and(|refusal| {
        refusal.code == RefusalCode::Usage && refusal.message.starts_with("replaces")
    })
}
