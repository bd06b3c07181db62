//! Finds room for a job and claims it: first in the store, and then on the nodes.
//!
//! The store keeps its own users apart, but only a node knows of all that use it. So a job can lose
//! a node that the store has granted. It then gives up everything, and maps again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_claims::count::Usage;
use rollcall_claims::on_node::{Bid, Ceiling, FoundClaim, Terms};
use rollcall_collector::Logins;
use rollcall_launcher::{Contest, Job, LostBid, NodeBid, Pool, Reservation, Route};
use rollcall_mapper::{NoFit, Placement, Request};
use rollcall_support::Backoff;

use super::asking::{SweepAsker, new_ticket};
use super::grant::{Grant, release_record};
use super::{parts, samples};
use crate::client::Client;
use crate::engine::{Caller, ClaimHints};
use crate::error::Error;
use crate::store::{Claim, Lease};
use crate::waiting::Waiter;

/// The pauses before a job maps again, while other jobs race it for the same room.
const RACE_PAUSES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// A race that goes on for this long counts as a refusal.
const LONGEST_RACE: Duration = Duration::from_secs(60);

pub(super) struct Placer {
    pool: Pool,
    logins: Arc<Logins>,
    lease: Lease,
    /// What the nodes call the job.
    name: Option<String>,
    time_limit: Option<Duration>,
    /// When the job first got its room, from which its time limit counts.
    first_granted_at: Option<Instant>,
    /// When the job began to ask. In a race the older job wins, so this never changes.
    ticket: u64,
    /// Whether the job can run on a node that holds no claim for it.
    does_without_nodes: bool,
    /// The id of a claim that the store has granted, while the nodes are asked for it.
    undecided: Option<String>,
}

/// A node on which the job has lost a bid.
struct ContestedNode {
    route: Route,
    _keeps_connections: LostBid,
}

impl Placer {
    pub(super) fn new(pool: Pool, job: &Job, does_without_nodes: bool) -> Self {
        let program = job.command().first().map_or(Path::new(""), Path::new);
        let lease = Lease::for_a_job().note(job.name().unwrap_or(&program.to_string_lossy()));
        Self {
            logins: Arc::new(samples::logins_through(&pool)),
            pool,
            lease: lease.bound_for_nodes(),
            name: name_for_claims(job),
            time_limit: job.get_time_limit(),
            first_granted_at: None,
            ticket: new_ticket(),
            does_without_nodes,
            undecided: None,
        }
    }

    /// The connections that hold the job's claims.
    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Claims room for `request`, and waits for it as long as `client` does. `replaced` is the job's
    /// last grant, whose room counts as free.
    ///
    /// Whether this returns or is cancelled, [`Placer::tidy_up`] must follow.
    pub(super) async fn place(
        &mut self,
        client: &Client,
        request: &Request,
        replaced: Option<&Grant>,
    ) -> Result<Grant, Error> {
        let logins = Arc::clone(&self.logins);
        let client = client.clone().adjust(|options| options.logins(logins));
        let replaces = replaced.map(|grant| &*grant.claim.id);
        let mut waiter = Waiter::new(client.wait);
        let mut asker = SweepAsker::new(&self.pool, client.allocation(), self.ticket);
        loop {
            let error = match self.race(&client, request, replaces).await {
                Ok(grant) => {
                    self.first_granted_at.get_or_insert_with(Instant::now);
                    return Ok(grant);
                }
                Err(error) => error,
            };
            let mut snapshot = None;
            if let Error::NoFit(no_fit) = &error
                && no_fit.meets_sweeps()
                && waiter.will_wait_after(&error)
            {
                snapshot = client.engine.snapshot(request).await.ok();
            }
            asker.update(snapshot.as_ref()).await;
            waiter.is_eager = asker.is_asking();
            waiter
                .pause_after(error, |event| client.notify(event))
                .await?;
        }
    }

    /// Closes the connections that only the survey needed, and gives up a claim that was half made.
    pub(super) async fn tidy_up(&mut self, client: &Client) {
        self.logins.clear();
        self.give_up_undecided(client).await;
    }

    async fn give_up_undecided(&mut self, client: &Client) {
        if let Some(id) = &self.undecided {
            release_record(client, id).await;
            self.undecided = None;
        }
    }

    /// Maps and bids until the job has its room, or is refused for claims that are there to stay.
    async fn race(
        &mut self,
        client: &Client,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Grant, Error> {
        let start = Instant::now();
        let mut pauses = RACE_PAUSES;
        let mut contested = HashMap::new();
        let mut view_lag = client.view_lag();
        loop {
            let hints = self.hints(&contested, replaces).await;
            let setback = match client.claim_once(request, self.lease.clone(), &hints).await {
                Ok((placement, claim)) => {
                    // The nodes are asked for the room of the same user as the map has counted.
                    let nodes = placement.nodes.iter().map(|assignment| &assignment.node);
                    let request = Caller::ThisProcess.with_user_for(request, nodes).await;
                    let bids = self.bids(client, &request, &placement, &claim, replaces);
                    match self.bid(client, bids, &claim, &mut contested).await {
                        Ok(reservation) => return Ok(self.grant(placement, claim, reservation)),
                        Err(outbid) => outbid,
                    }
                }
                Err(Error::NoFit(no_fit)) if no_fit.is_contended() => no_fit.into(),
                Err(Error::NoFit(no_fit)) if may_be_outdated(&no_fit) && view_lag.is_some() => {
                    tokio::time::sleep(view_lag.take().unwrap_or_default()).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            if start.elapsed() > LONGEST_RACE {
                return Err(setback);
            }
            tokio::time::sleep(pauses.next_delay()).await;
        }
    }

    /// Asks the agents of the contested nodes for their claims. A report that has missed one claim
    /// may miss it again, as that of an older daemon always does.
    async fn hints(
        &self,
        contested: &HashMap<String, ContestedNode>,
        replaces: Option<&str>,
    ) -> ClaimHints {
        let mut hints = ClaimHints {
            replaces: replaces.map(str::to_owned),
            on_nodes: HashMap::new(),
        };
        for (name, node) in contested {
            if let Some(claims) = self.pool.claims_on(&node.route).await {
                let reports = claims.iter().map(FoundClaim::report).collect();
                hints.on_nodes.insert(name.clone(), reports);
            }
        }
        hints
    }

    /// What is left of the job's time limit.
    fn time_left(&self) -> Option<Duration> {
        let used = self.first_granted_at.map(|at| at.elapsed());
        Some(self.time_limit?.saturating_sub(used.unwrap_or_default()))
    }

    fn bids(
        &self,
        client: &Client,
        request: &Request,
        placement: &Placement,
        claim: &Claim,
        replaces: Option<&str>,
    ) -> Vec<NodeBid> {
        let mut bids = Vec::new();
        for (assignment, part) in placement.nodes.iter().zip(&claim.nodes) {
            let route = parts::route(&assignment.node, client.allocation());
            // A batch system holds its nodes for the job, and a step of ours may be in mpirun's way.
            if self.does_without_nodes && client.allocation().is_some() && route != Route::Here {
                continue;
            }
            let usage = Usage::of(&assignment.node);
            let terms = Terms {
                id: claim.id.clone(),
                name: self.name.clone(),
                cores: part.cores,
                core_ids: assignment.core_ids.clone(),
                bytes: part.bytes,
                gpus: part.gpus.clone(),
                gpu_shares: part.gpu_shares.clone(),
                used_cores: usage.cores,
                used_bytes: usage.bytes,
                allocation: client.allocation().map(|job| job.id.clone()),
                yields: false,
                time_limit_s: self.time_left().map(|time| time.as_secs()),
            };
            let ceiling = assignment.claim_ceiling(request);
            let bid = Bid {
                terms,
                ceiling: Ceiling {
                    cores: ceiling.cores,
                    bytes: ceiling.bytes,
                },
                ticket: self.ticket,
                replaces: replaces.map(str::to_owned),
            };
            let name = assignment.name.clone();
            bids.push(NodeBid { name, route, bid });
        }
        bids
    }

    /// Asks the nodes for a claim that the store has granted. If one has no room, the claim is
    /// released and that node is added to `contested`.
    async fn bid(
        &mut self,
        client: &Client,
        bids: Vec<NodeBid>,
        claim: &Claim,
        contested: &mut HashMap<String, ContestedNode>,
    ) -> Result<Reservation, Error> {
        self.undecided = Some(claim.id.clone());
        let lost = match Reservation::take(&self.pool, &bids).await {
            Contest::Won(reservation) => {
                self.undecided = None;
                return Ok(reservation);
            }
            Contest::Lost(lost) => lost,
        };
        self.give_up_undecided(client).await;

        let NodeBid { name, route, .. } = &bids[lost.index];
        let node = ContestedNode {
            route: route.clone(),
            _keeps_connections: lost,
        };
        contested.insert(name.clone(), node);
        Err(Error::Outbid(name.clone()))
    }

    fn grant(&self, placement: Placement, claim: Claim, reservation: Reservation) -> Grant {
        Grant {
            placement,
            claim,
            reservation,
            does_without_nodes: self.does_without_nodes,
        }
    }
}

/// What the nodes call `job`. The arguments may hold secrets, and everyone can read the claims.
pub(crate) fn name_for_claims(job: &Job) -> Option<String> {
    if let Some(name) = job.name() {
        return Some(name.into());
    }
    let name = Path::new(job.command().first()?).file_name()?;
    Some(name.to_string_lossy().into())
}

/// Whether a refusal may rest on the claim of a job that has just ended.
fn may_be_outdated(no_fit: &NoFit) -> bool {
    !no_fit.is_never() && no_fit.has_claims_in_the_way()
}
