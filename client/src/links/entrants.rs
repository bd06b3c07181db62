//! Chooses the nodes whose links are measured, logs in to them, and claims them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rollcall_claims::count::Usage;
use rollcall_claims::on_node::{Bid, Ceiling, Terms};
use rollcall_launcher::{Contest, NodeBid, Pool, Reservation, Route};
use rollcall_links::{Port, bit_rate};
use rollcall_mapper::{Network, addresses_among};
use rollcall_schemas::model::{Capability, Cluster, Link, Node, NodeState};
use serde::Serialize;
use tokio::task::JoinSet;

use super::session::{Session, SessionError};
use crate::client::Client;
use crate::error::Error;
use crate::run::asking::new_ticket;
use crate::run::parts;

const BUSY_FROM_CORES: f64 = 0.75;
const BUSY_FROM_BYTES_PER_S: u64 = 5_000_000;
/// The login and the copy of this program are a load themselves, which is over by then.
const PAUSE_BEFORE_SECOND_LOOK: Duration = Duration::from_millis(500);

/// A node that takes part.
pub(super) struct Entrant {
    pub(super) node: Node,
    pub(super) address: IpAddr,
    pub(super) port: Port,
    route: Route,
}

/// A node that takes no part, or no further one.
#[derive(Debug, Clone, Serialize)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
    /// False if the node is only in use, or is not on the network that is tested.
    #[serde(skip)]
    pub is_trouble: bool,
}

/// The nodes of one run. To drop this gives them up.
#[derive(Default)]
pub(super) struct Field {
    pub(super) entrants: Vec<Entrant>,
    /// One for each entrant, unless that has failed or its session is in use.
    pub(super) sessions: Vec<Option<Session>>,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) reservation: Reservation,
}

/// Surveys the nodes. If some look busy, a second look decides.
pub(super) async fn survey(client: &Client, takes_busy: bool) -> Result<Cluster, Error> {
    let mut cluster = client.survey().await?;
    if !takes_busy && cluster.nodes.iter().any(|node| load_of(node).is_some()) {
        tokio::time::sleep(PAUSE_BEFORE_SECOND_LOOK).await;
        cluster = client.survey().await?;
    }
    client.engine.confine(&mut cluster, false).await;
    Ok(cluster)
}

impl Field {
    /// Logs in to the nodes of `cluster` that may be measured, and learns their addresses.
    pub(super) async fn gather(
        client: &Client,
        pool: &Pool,
        cluster: Cluster,
        network: Option<&Network>,
        takes_busy: bool,
    ) -> Self {
        let mut field = Self::default();
        let mut logins = JoinSet::new();
        for (index, node) in cluster.nodes.into_iter().enumerate() {
            if node.outside_allocation == Some(true) {
                field.leave_out(&node, "it is not in this batch job", false);
            } else if node.status.is_none() || node.state == NodeState::Late {
                let reason = format!(
                    "{}: {}",
                    node.state,
                    node.reason.as_deref().unwrap_or_default()
                );
                field.leave_out(&node, &reason, node.state != NodeState::Drained);
            } else if let Some(work) = work_on(&node, client).filter(|_| !takes_busy) {
                field.leave_out(&node, &format!("{work}; --busy measures it too"), false);
            } else {
                let route = parts::route(&node, client.allocation());
                let pool = pool.clone();
                logins.spawn(async move { (index, log_in(&pool, &route).await, node, route) });
            }
        }
        let mut logins = logins.join_all().await;
        logins.sort_by_key(|(index, ..)| *index);

        let mut described = Vec::new();
        for (_, login, mut node, route) in logins {
            match login {
                Ok((session, own)) => {
                    // A batch job's node may have no daemon to tell these.
                    let capability = Arc::make_mut(node.capability.get_or_insert_default());
                    capability.addresses = own.addresses;
                    capability.links = own.links;
                    described.push((node, route, session));
                }
                Err(error) => field.leave_out(&node, &error.to_string(), true),
            }
        }

        let addresses = addresses_among(described.iter().map(|(node, ..)| node), network);
        for ((node, route, session), address) in described.into_iter().zip(addresses) {
            match (address, network) {
                (Some(address), _) => {
                    let port = node.capability.as_deref().map(|own| port_of(own, address));
                    field.sessions.push(Some(session));
                    field.entrants.push(Entrant {
                        port: port.unwrap_or_default(),
                        node,
                        address,
                        route,
                    });
                }
                (None, Some(network)) => {
                    field.leave_out(&node, &format!("it has no address on {network}"), false);
                }
                (None, None) => field.leave_out(&node, "it has no address", true),
            }
        }
        field
    }

    /// Claims all cores of each entrant, so that no job starts there. A node that a job has taken since
    /// the survey is left out, or with `takes_busy` is measured without a claim.
    pub(super) async fn claim(&mut self, client: &Client, pool: &Pool, takes_busy: bool) {
        let template = Bid {
            terms: Terms {
                id: format!("{:010x}", fastrand::u64(..1 << 40)),
                name: Some("rollcall links".into()),
                allocation: client.allocation().map(|job| job.id.clone()),
                ..Terms::default()
            },
            ticket: new_ticket(),
            ..Bid::default()
        };
        let unclaimed = |index: &usize| !is_claimed(&self.entrants[*index].node);
        let mut bidders: Vec<usize> = (0..self.entrants.len()).filter(unclaimed).collect();
        let mut taken = Vec::new();
        loop {
            let bids: Vec<_> = bidders
                .iter()
                .map(|index| self.entrants[*index].bid(&template))
                .collect();
            match Reservation::take(pool, &bids).await {
                Contest::Won(reservation) => {
                    reservation.settle();
                    self.reservation = reservation;
                    break;
                }
                Contest::Lost(lost) => taken.push(bidders.remove(lost.index)),
            }
        }

        taken.sort_unstable();
        for index in taken.into_iter().rev().filter(|_| !takes_busy) {
            self.sessions.remove(index);
            let entrant = self.entrants.remove(index);
            self.leave_out(
                &entrant.node,
                "it is claimed; --busy measures it too",
                false,
            );
        }
    }

    pub(super) fn leave_out(&mut self, node: &Node, reason: &str, is_trouble: bool) {
        self.left_out.push(LeftOut {
            name: node.name.clone(),
            reason: reason.into(),
            is_trouble,
        });
    }
}

impl Entrant {
    fn bid(&self, template: &Bid) -> NodeBid {
        let capability = self.node.capability.as_deref();
        let cores = capability.and_then(Capability::usable_cores).unwrap_or(1);
        let usage = Usage::of(&self.node);
        let mut bid = template.clone();
        bid.terms.cores = cores;
        bid.terms.used_cores = usage.cores;
        bid.terms.used_bytes = usage.bytes;
        bid.ceiling = Ceiling {
            cores: Some(cores),
            bytes: None,
        };
        NodeBid {
            name: self.node.name.clone(),
            route: self.route.clone(),
            bid,
        }
    }
}

async fn log_in(pool: &Pool, route: &Route) -> Result<(Session, Capability), SessionError> {
    let mut session = Session::open(pool, route).await?;
    let capability = session.describe().await?;
    Ok((session, capability))
}

fn is_claimed(node: &Node) -> bool {
    node.claimed
        .as_ref()
        .is_some_and(|claimed| claimed.cores > Some(0))
}

/// What a test would disturb on `node`, for a person.
fn work_on(node: &Node, client: &Client) -> Option<String> {
    let has_slurm_job = node
        .slurm
        .as_ref()
        .is_some_and(|slurm| !slurm.jobs.is_empty());
    if is_claimed(node) {
        Some("it is claimed".into())
    } else if has_slurm_job && client.allocation().is_none() {
        Some("Slurm has a job there".into())
    } else {
        load_of(node)
    }
}

fn load_of(node: &Node) -> Option<String> {
    let availability = node.availability.as_deref()?;
    let traffic = availability.network.as_ref();
    let bytes_per_s =
        traffic.and_then(|traffic| traffic.rx_bytes_per_s.max(traffic.tx_bytes_per_s));
    if let Some(rate @ BUSY_FROM_BYTES_PER_S..) = bytes_per_s {
        return Some(format!("its network carries {}", bit_rate(rate as f64)));
    }
    let cores = f64::from(node.capability.as_ref()?.usable_cores()?);
    let busy_cores = cores - availability.free_cores()?;
    (busy_cores >= BUSY_FROM_CORES).then(|| format!("{busy_cores:.1} of its cores are busy"))
}

/// The port behind `address`. A bond or a VLAN is no port, and is taken to use the fastest that works.
fn port_of(capability: &Capability, address: IpAddr) -> Port {
    let mut addresses = capability.addresses.iter();
    let own =
        addresses.find(|own| own.ip.as_deref().and_then(|ip| ip.parse().ok()) == Some(address));
    let interface = own.and_then(|own| own.interface.as_ref());

    let links = capability.links.iter();
    let is_working_ethernet = |link: &&Link| {
        link.kind.as_deref() == Some("ethernet") && link.state.as_deref() == Some("up")
    };
    let by_name = links.clone().find(|link| link.name.as_ref() == interface);
    let link = by_name.or_else(|| {
        links
            .filter(is_working_ethernet)
            .max_by_key(|link| link.speed_mbit)
    });
    Port {
        kind: link.and_then(|link| link.kind.clone()),
        speed_mbit: link.and_then(|link| link.speed_mbit),
    }
}
