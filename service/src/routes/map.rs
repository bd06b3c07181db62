//! Maps a request in the service, and claims the placement if asked to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use rollcall_client::store::Lease;
use rollcall_client::{Client, Error, Format, NoFit, Offer, Placement, Request, Scheduler};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use super::Answer;
use super::call::{Call, Fields, aside};
use crate::reply::{Refusal, Reply, TEXT, XML};

/// For a request's expressions on all nodes together.
const MAX_STEPS: u64 = 25_000_000;
/// The steps are an estimate, so the time is bounded too.
const MAX_TIME: Duration = Duration::from_secs(3);
/// A hostfile may have a line for each.
const MAX_LISTED_RANKS: u32 = 1_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Machine {
    boot_id: String,
    hostname: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Assigned {
    name: String,
    port: Option<u32>,
    slots: u32,
}

/// What the caller's own scheduler has chosen.
struct Choice(Vec<Assigned>);

impl Scheduler for Choice {
    fn choose(&self, offers: &[Offer<'_>], _: u32) -> Result<Vec<u32>, String> {
        let mut slots: HashMap<_, _> = self
            .0
            .iter()
            .map(|it| ((&it.name, it.port), it.slots))
            .collect();
        let mut take = |name, port| slots.remove(&(name, port));
        Ok(offers
            .iter()
            .map(|it| {
                take(&it.node.name, it.node.port)
                    .or_else(|| take(&it.node.name, None))
                    .unwrap_or(0)
            })
            .collect())
    }
}

/// A request that has its turn.
struct Order {
    client: Client,
    request: Request,
    format: Format,
    has_reasons: bool,
    has_details: bool,
    /// Until when its expressions are evaluated.
    deadline: Option<Instant>,
    _turn: OwnedSemaphorePermit,
}

fn too_costly() -> Refusal {
    let message = format!(
        "the expressions take more than the limit of {MAX_STEPS} steps on these nodes, or of 3 s; simplify them, or name fewer hosts"
    );
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, "too_costly", message)
}

async fn read(call: &Call, mut fields: Fields) -> Result<Order, Refusal> {
    let is_given = |key| {
        fields.0.get(key).is_some_and(|value| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        })
    };
    let has_expressions = ["where", "rank"].into_iter().any(is_given);
    let lane = match (has_expressions, &call.identity) {
        (true, _) => &call.shared.expressions,
        (false, Some(_)) => &call.shared.changes,
        (false, None) => &call.shared.maps,
    };
    let turn = lane.enter().await?;
    let mut client = call.client().for_caller(
        fields
            .take::<Machine>("machine")?
            .map(|it| (it.boot_id, it.hostname)),
    );
    client = fields
        .hosts("hosts")
        .await?
        .into_iter()
        .fold(client, Client::only);
    client = fields
        .hosts("exclude")
        .await?
        .into_iter()
        .fold(client, Client::exclude);
    client = fields
        .take("assign")?
        .into_iter()
        .fold(client, |client, chosen| {
            client.scheduler(Arc::new(Choice(chosen)))
        });
    let format = fields
        .take::<String>("format")?
        .map_or(Ok(Format::Json), |name| name.parse());
    let format = format.map_err(|cause| Refusal::usage(cause.to_string()))?;
    let (has_reasons, has_details) = (
        fields.take("reasons")?.unwrap_or(true),
        fields.take("details")?.unwrap_or(false),
    );
    if let Some(identity) = &call.identity {
        fields
            .0
            .entry("user")
            .or_insert(identity.name.clone().into());
    }
    let parse = move || Request::from_json(&fields.0).map_err(Refusal::usage);
    let request = if has_expressions {
        aside(parse).await?
    } else {
        parse()
    }?;
    if has_expressions
        && request
            .steps()
            .saturating_mul(client.survey().await?.nodes.len() as u64)
            > MAX_STEPS
    {
        return Err(too_costly());
    }
    let deadline = has_expressions.then(|| Instant::now() + MAX_TIME);
    let request = deadline.into_iter().fold(request, Request::evaluate_until);
    Ok(Order {
        client,
        request,
        deadline,
        format,
        has_reasons,
        has_details,
        _turn: turn,
    })
}

impl Order {
    fn check_time(&self) -> Result<(), Refusal> {
        if self
            .deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
        {
            Err(too_costly())
        } else {
            Ok(())
        }
    }

    fn refuse(&self, error: Error) -> Answer {
        let Error::NoFit(mut no_fit) = error else {
            return Err(error.into());
        };
        self.check_time()?;
        // Without any node, nothing is known of what could ever fit.
        no_fit.room_at_best.take_if(|_| no_fit.rejected.is_empty());
        let xml = |no_fit: &NoFit| {
            let mut bytes = Vec::new();
            no_fit
                .write(Format::Xml, &mut bytes)
                .map(|()| Reply::new(XML, bytes))
                .map_err(|error| Refusal::failed(&error))
        };
        Ok(if self.format == Format::Xml {
            xml(&no_fit)?
        } else {
            Reply::json(&no_fit)
        }
        .with_status(StatusCode::CONFLICT))
    }

    fn grant(&self, mut placement: Placement, claim: Option<&str>) -> Answer {
        #[derive(Serialize)]
        struct Granted<'a, D> {
            #[serde(flatten)]
            placement: &'a Placement,
            #[serde(skip_serializing_if = "Option::is_none")]
            claim: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            details: Option<D>,
        }
        if !self.has_reasons {
            (placement.rejected, placement.spare) = Default::default();
        }
        let mut bytes = Vec::new();
        match self.format {
            Format::Json => Ok(Reply::json(&Granted {
                placement: &placement,
                claim,
                details: self.has_details.then(|| placement.details()),
            })),
            _ if placement.ranks() > MAX_LISTED_RANKS => Err(Refusal::usage(format!(
                "format: past {MAX_LISTED_RANKS} ranks, only json is given"
            ))),
            format => {
                placement
                    .write(format, &mut bytes)
                    .map_err(|error| Refusal::failed(&error))?;
                Ok(Reply::new(
                    if format == Format::Xml { XML } else { TEXT },
                    bytes,
                ))
            }
        }
    }
}

pub(super) async fn map(mut call: Call) -> Answer {
    let fields = call.fields().await?;
    let order = read(&call, fields).await?;
    order.client.map(&order.request).await.map_or_else(
        |error| order.refuse(error),
        |placement| {
            order
                .check_time()
                .and_then(|()| order.grant(placement, None))
        },
    )
}

pub(super) async fn claim(mut call: Call) -> Answer {
    let mut fields = call.fields().await?;
    let (seconds, is_for_a_job) = (
        fields.take("lasts_s")?.unwrap_or(60.0),
        fields.take("job")? == Some(true),
    );
    let lease = match Duration::try_from_secs_f64(seconds) {
        _ if is_for_a_job && seconds == 60.0 => Lease::for_a_job(),
        Ok(time) if !is_for_a_job && !time.is_zero() && time <= Lease::LONGEST => {
            Lease::lasting(time)
        }
        _ => {
            return Err(Refusal::usage(
                "lasts_s: a claim lasts more than 0 s and at most 30 days, and a job's 60 s",
            ));
        }
    };
    let lease = fields
        .take::<String>("note")?
        .iter()
        .fold(lease, |lease, note| lease.note(note));
    let order = read(&call, fields).await?;
    if order.format != Format::Json {
        return Err(Refusal::usage("format: a claim's id comes only as json"));
    }
    match order.client.claim(&order.request, lease).await {
        Ok((placement, claim)) => Ok(order
            .grant(placement, Some(&claim.id))?
            .with_status(StatusCode::CREATED)),
        Err(error) => order.refuse(error),
    }
}
