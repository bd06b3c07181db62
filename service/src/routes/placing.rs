//! Places a request in the service, and claims the placement if asked to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use rollcall_client::api::{
    Assigned, ClaimBody, JsonObject, MapBody, PlacementReply, Refusal, RefusalCode, RequestFields,
};
use rollcall_client::engine::{Caller, Engine, run_blocking};
use rollcall_client::store::StoreError;
use rollcall_mapper::{
    Format, NoFit, Offer, Placement, Reasons, Request, Scheduler, WirePlacement,
};
use tokio::sync::OwnedSemaphorePermit;

use super::call::Call;
use super::{body, node_set};
use crate::reply::{Answer, Reply, TEXT, XML};

/// The limit of a request's expressions, on all nodes together.
const MAX_EXPRESSION_STEPS: u64 = 25_000_000;
/// The steps are an estimate, so the time is bounded too.
const MAX_EXPRESSION_TIME: Duration = Duration::from_secs(3);
/// The most ranks in a format other than JSON, since a hostfile may have a line for each.
const MAX_LISTED_RANKS: u32 = 1_000_000;

pub(super) async fn map(mut call: Call) -> Answer {
    let body: MapBody = call.body().await?;
    let task = PlacingTask::admit(&call, body).await?;
    match task.map().await? {
        Outcome::Placed(placement) => task.placement_reply(placement, None),
        Outcome::NoFit(reply) => Ok(reply),
    }
}

pub(super) async fn claim(mut call: Call) -> Answer {
    let body: ClaimBody<JsonObject> = call.body().await?;
    let lease = body.lease()?;
    let task = PlacingTask::admit(&call, body::parse(body.map)?).await?;
    if task.format != Format::Json {
        return Err(Refusal::usage("format: a claim's id comes only as json"));
    }
    match task.engine.claim(&task.caller, &task.request, lease).await {
        Ok((placement, claim)) => {
            let reply = task.placement_reply(placement, Some(claim.id))?;
            Ok(reply.with_status(StatusCode::CREATED))
        }
        Err(error) => task.failure_reply(error),
    }
}

/// What has come of a map.
pub(super) enum Outcome {
    Placed(Placement),
    /// This holds the reply that says why the request does not fit.
    NoFit(Reply),
}

/// A body that has been checked, and has its turn.
pub(super) struct PlacingTask {
    /// The service's engine, narrowed to the nodes that the body selects.
    engine: Engine,
    caller: Caller,
    request: Request,
    pub(super) format: Format,
    wants_details: bool,
    /// When the evaluation of the request's expressions stops, if it has any.
    deadline: Option<Instant>,
    _turn: OwnedSemaphorePermit,
}

impl PlacingTask {
    /// Waits for a turn, and only then does the costly part of reading `body`.
    pub(super) async fn admit(call: &Call, mut body: MapBody) -> Result<Self, Refusal> {
        let has_expressions = body.request.has_expressions();
        let limits = &call.state.limits;
        let queue = if has_expressions {
            &limits.expressions
        } else if call.user.is_some() {
            &limits.changes
        } else {
            &limits.maps
        };
        let turn = queue.enter().await?;

        let mut engine = call.state.engine.clone();
        engine.shows_claim_owners = call.may_see_users();
        if let Some(hosts) = node_set::parse_optional("hosts", body.hosts).await? {
            engine.inventory.select(hosts);
        }
        if let Some(hosts) = node_set::parse_optional("exclude", body.exclude).await? {
            engine.inventory.exclude(hosts);
        }
        if let Some(chosen) = body.assign {
            engine.scheduler = Some(Arc::new(CallersChoice(chosen)));
        }
        if let Some(id) = body.replaces
            && is_callers_claim(call, &id).await?
        {
            engine.hints.replaces = Some(id);
        }
        let format = match body.format {
            Some(name) => name.parse().map_err(Refusal::usage)?,
            None => Format::Json,
        };
        if !format.has_reasons() || body.reasons == Some(false) {
            engine.reasons = Reasons::NotWanted;
        }

        let caller = call.caller(body.machine);
        if let Some(user) = &call.user {
            body.request.set_default_user(&user.name);
        }
        let mut request = parse_request(body.request).await?;
        let mut deadline = None;
        if has_expressions {
            check_cost(&request, &engine, &caller).await?;
            let end = Instant::now() + MAX_EXPRESSION_TIME;
            request = request.evaluate_until(end);
            deadline = Some(end);
        }

        Ok(Self {
            engine,
            caller,
            request,
            format,
            wants_details: body.details.unwrap_or(false),
            deadline,
            _turn: turn,
        })
    }

    pub(super) async fn map(&self) -> Result<Outcome, Refusal> {
        match self.engine.map(&self.caller, &self.request).await {
            Ok(placement) => {
                self.check_deadline()?;
                Ok(Outcome::Placed(placement))
            }
            Err(error) => self.failure_reply(error).map(Outcome::NoFit),
        }
    }

    /// Past the deadline some nodes were not evaluated, so the mapper's answer may be wrong.
    fn check_deadline(&self) -> Result<(), Refusal> {
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(too_costly()),
            _ => Ok(()),
        }
    }

    fn placement_reply(&self, mut placement: Placement, claim: Option<String>) -> Answer {
        if self.engine.reasons == Reasons::NotWanted {
            placement.rejected.clear();
            placement.spare.clear();
        }
        if self.format != Format::Json {
            let content_type = if self.format == Format::Xml {
                XML
            } else {
                TEXT
            };
            return Ok(Reply::new(
                content_type,
                placement_text(placement, self.format)?,
            ));
        }
        let placement = if self.wants_details {
            WirePlacement::whole(placement)
        } else {
            WirePlacement::brief(placement)
        };
        Ok(Reply::json(&PlacementReply { placement, claim }))
    }

    fn failure_reply(&self, error: rollcall_client::Error) -> Answer {
        let rollcall_client::Error::NoFit(no_fit) = error else {
            return Err(error.into());
        };
        self.check_deadline()?;
        let reply = no_fit_reply(no_fit, self.format)?;
        Ok(reply.with_status(StatusCode::CONFLICT))
    }
}

/// Nobody gets what another user's claim holds by saying that it is theirs to give up. A claim that
/// is not in the store may be anyone's job on a node, and so goes on counting.
async fn is_callers_claim(call: &Call, id: &str) -> Result<bool, Refusal> {
    let mut claims = call.store().list().await?.claims.into_iter();
    match claims.find(|claim| claim.id == id) {
        Some(claim) if claim.mine => Ok(true),
        Some(claim) => Err(StoreError::NotOwner(claim.user).into()),
        None => Ok(false),
    }
}

/// Expressions are compiled on a thread, which has the large stack that their parser needs.
async fn parse_request(fields: RequestFields) -> Result<Request, Refusal> {
    let parsed = if fields.has_expressions() {
        run_blocking(move || fields.parse()).await?
    } else {
        fields.parse()
    };
    parsed.map_err(Refusal::usage)
}

/// Refuses a request whose expressions would take too many steps on the nodes of `engine`.
async fn check_cost(request: &Request, engine: &Engine, caller: &Caller) -> Result<(), Refusal> {
    let counting = engine.survey_on_thread(caller.clone(), |cluster| cluster.nodes.len() as u64);
    let node_count = counting.await?;
    if request.expression_steps().saturating_mul(node_count) > MAX_EXPRESSION_STEPS {
        return Err(too_costly());
    }
    Ok(())
}

fn too_costly() -> Refusal {
    let message = format!(
        "the expressions take more than the limit of {MAX_EXPRESSION_STEPS} steps on these nodes, \
         or of {} s; simplify them, or name fewer hosts",
        MAX_EXPRESSION_TIME.as_secs()
    );
    Refusal::new(RefusalCode::TooCostly, message)
}

/// A placement as XML or as a hostfile.
pub(super) fn placement_text(mut placement: Placement, format: Format) -> Result<Vec<u8>, Refusal> {
    if placement.ranks() > MAX_LISTED_RANKS {
        let message = format!("format: past {MAX_LISTED_RANKS} ranks, only json is given");
        return Err(Refusal::usage(message));
    }
    if placement.network.is_some() && format != Format::Xml {
        placement = placement.by_address();
    }
    let mut bytes = Vec::new();
    let written = placement.write(format, &mut bytes);
    written.map_err(Refusal::failed)?;
    Ok(bytes)
}

/// Why a request does not fit. A hostfile cannot say that, so all formats but XML get JSON.
fn no_fit_reply(mut no_fit: NoFit, format: Format) -> Answer {
    if no_fit.rejected.is_empty() {
        // Without any node, nothing is known of what could ever fit.
        no_fit.room_at_best = None;
    }
    if format != Format::Xml {
        return Ok(Reply::json(&no_fit));
    }
    let mut bytes = Vec::new();
    no_fit.write(format, &mut bytes).map_err(Refusal::failed)?;
    Ok(Reply::new(XML, bytes))
}

/// A scheduler that repeats what the caller's own scheduler has chosen. The mapper then checks that
/// there is still room for that choice.
struct CallersChoice(Vec<Assigned>);

impl Scheduler for CallersChoice {
    fn choose(&self, offers: &[Offer<'_>], _ranks: u32) -> Result<Vec<u32>, String> {
        let mut chosen: HashMap<_, _> = self
            .0
            .iter()
            .map(|node| ((&node.name, node.port), node.slots))
            .collect();

        let mut slots = Vec::new();
        for offer in offers {
            let name = &offer.node.name;
            let given = chosen
                .remove(&(name, offer.node.port))
                .or_else(|| chosen.remove(&(name, None)));
            slots.push(given.unwrap_or(0));
        }
        Ok(slots)
    }
}
