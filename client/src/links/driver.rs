//! Plays a tournament on real nodes, and has them keep their figures.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rollcall_launcher::Pool;
use rollcall_links::probe::Token;
use rollcall_links::{Conclusion, Pair, Round, SLOW_UNDER, Tournament, Transfer};
use rollcall_mapper::Network;
use rollcall_schemas::model::{Cluster, LinkFigures, Node};
use tokio::task::JoinSet;

use super::entrants::{self, Entrant, Field};
use super::report::LinksReport;
use super::session::{Session, SessionError};
use crate::client::Client;
use crate::error::Error;
use crate::inventory::OwnSpeeds;
use crate::os::thread::run_blocking;
use crate::run::samples::logins_through;

/// Their round-robin takes about six minutes.
pub const MAX_NODES_FOR_ALL_PAIRS: usize = 256;

/// What to measure.
#[derive(Debug, Clone, Default)]
pub struct LinksPlan {
    pub has_all_pairs: bool,
    /// `None` is the network on which a job's ranks would meet.
    pub network: Option<Network>,
    /// The TCP port that receivers listen on. With 0, each takes a free one.
    pub port: u16,
    /// Whether nodes that are busy or claimed take part.
    pub takes_busy: bool,
}

/// A node while it is in a test.
struct Player {
    index: usize,
    address: IpAddr,
    session: Session,
}

/// The index of a node that has failed, and the cause.
type NodeFailure = (usize, SessionError);

impl Client {
    /// Measures the links between the client's nodes, and calls `on_round` before each round. To drop
    /// the future ends the tests, and gives up the nodes.
    #[doc(hidden)]
    pub async fn measure_links(
        &self,
        plan: &LinksPlan,
        on_round: impl Fn(&Round),
    ) -> Result<LinksReport, Error> {
        let pool = Pool::without_job(self.current_options().get_ssh().clone());
        let logins = Arc::new(logins_through(&pool));
        let client = self.clone().adjust(|options| options.logins(logins));
        let cluster = entrants::survey(&client, plan.takes_busy).await?;
        if plan.has_all_pairs && cluster.nodes.len() > MAX_NODES_FOR_ALL_PAIRS {
            return Err(Error::Usage(format!(
                "all pairs are played among at most {MAX_NODES_FOR_ALL_PAIRS} nodes; name a few of each switch"
            )));
        }
        let mut field = Field::gather(
            &client,
            &pool,
            cluster,
            plan.network.as_ref(),
            plan.takes_busy,
        )
        .await;
        field.claim(&client, &pool, plan.takes_busy).await;
        if field.entrants.len() < 2 {
            field.reservation.release().await;
            return Ok(LinksReport::of_too_few(field.left_out));
        }

        let ports = field.entrants.iter().map(|entrant| entrant.port.clone());
        let mut tournament = Tournament::new(ports.collect(), plan.has_all_pairs);
        while let Some(round) = tournament.next_round() {
            on_round(&round);
            play_round(&mut field, &mut tournament, &round, plan.port).await;
        }

        let mut conclusion = tournament.conclusion();
        let mut report = LinksReport::new(&field, tournament.tests(), &conclusion);
        if let Some((now, before)) = decline_of_two(&field, &conclusion) {
            report.add_decline_of_two(now, before);
            conclusion.figures.fill(None);
        }
        // A fault that may be either node's must not replace what an earlier run has told apart.
        for fault in conclusion
            .unattributed
            .iter()
            .filter(|fault| !fault.is_on_the_way)
        {
            for node in fault.pairs.concat() {
                conclusion.figures[node] = None;
            }
        }
        let stored = store_figures(&mut field, &conclusion, &mut report).await;
        // A service takes its figures from the daemons alone.
        if !self.engine.inventory.source.is_served() {
            report.uncopied = keep_copy(stored).await.err().map(|error| error.to_string());
        }
        field.reservation.release().await;
        Ok(report)
    }
}

/// Two nodes are no standard for each other, so their last run is. Returns the bytes a second of now
/// and of then, if they have become slow.
fn decline_of_two(field: &Field, conclusion: &Conclusion) -> Option<(f64, f64)> {
    let [one, other] = &field.entrants[..] else {
        return None;
    };
    let expected_before = |entrant: &Entrant| {
        let stored = LinkFigures::of(entrant.node.capability.as_deref()?)?;
        // That run may have been on a faster network.
        let advertised = entrant.port.speed_mbit.map(|mbit| mbit as f64 * 125_000.0);
        Some(
            stored
                .expected_bytes_per_s
                .min(advertised.unwrap_or(f64::INFINITY)),
        )
    };
    let before = expected_before(one)?.min(expected_before(other)?);
    let figures = conclusion.figures[0]?;
    let now = figures.send_bytes_per_s.min(figures.receive_bytes_per_s);
    (now < before * SLOW_UNDER).then_some((now, before))
}

async fn play_round(field: &mut Field, tournament: &mut Tournament, round: &Round, port: u16) {
    let mut tests = JoinSet::new();
    for pair in &round.pairs {
        let players = pair.map(|index| {
            Some(Player {
                index,
                address: field.entrants[index].address,
                session: field.sessions[index].take()?,
            })
        });
        if let [Some(mut one), Some(mut other)] = players {
            tests.spawn(async move {
                (
                    test_both_ways(&mut one, &mut other, port).await,
                    [one, other],
                )
            });
        }
    }

    let mut results = tests.join_all().await;
    results.sort_by_key(|(_, players)| players[0].index);
    for (result, players) in results {
        let pair: Pair = [players[0].index, players[1].index];
        for player in players {
            field.sessions[player.index] = Some(player.session);
        }
        match result {
            Ok(sent) => tournament.record(round, pair, sent),
            Err((index, error)) => {
                field.sessions[index] = None;
                tournament.withdraw(index);
                let node = field.entrants[index].node.clone();
                field.leave_out(&node, &error.to_string(), true);
            }
        }
    }
}

async fn test_both_ways(
    one: &mut Player,
    other: &mut Player,
    port: u16,
) -> Result<[Transfer; 2], NodeFailure> {
    let there = test_one_way(one, other, port).await?;
    let back = test_one_way(other, one, port).await?;
    Ok([there, back])
}

async fn test_one_way(
    sender: &mut Player,
    receiver: &mut Player,
    port: u16,
) -> Result<Transfer, NodeFailure> {
    let token = new_token().map_err(|error| (sender.index, error.into()))?;
    let mut address = SocketAddr::new(receiver.address, port);
    let listening = receiver
        .session
        .listen(address, sender.address, token)
        .await;
    address.set_port(listening.map_err(|error| (receiver.index, error))?);

    let sent = sender.session.send(sender.address, address, token).await;
    // This also shows that the receiver has not failed, which would look like a firewall.
    let stopped = receiver.session.stop_listening().await;
    stopped.map_err(|error| (receiver.index, error))?;
    sent.map_err(|error| (sender.index, error))
}

fn new_token() -> io::Result<Token> {
    let mut token = Token::default();
    rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty())?;
    Ok(token)
}

/// Has each node keep its figures, and tells `report` where. Returns those nodes with the figures.
async fn store_figures(
    field: &mut Field,
    conclusion: &Conclusion,
    report: &mut LinksReport,
) -> Vec<Node> {
    let mut storing = JoinSet::new();
    for (index, figures) in conclusion.figures.iter().enumerate() {
        if let Some(figures) = *figures
            && let Some(mut session) = field.sessions[index].take()
        {
            storing.spawn(
                async move { (index, figures, session.store(figures.to_benchmarks()).await) },
            );
        }
    }
    let mut stored = Vec::new();
    for (index, figures, outcome) in storing.join_all().await {
        let measured = &mut report.nodes[index];
        match outcome {
            Ok(path) => measured.stored_in = path.parent().map(Into::into),
            Err(error) => measured.not_stored = Some(error.to_string()),
        }
        stored.push(with_figures(field.entrants[index].node.clone(), figures));
    }
    stored
}

fn with_figures(mut node: Node, figures: LinkFigures) -> Node {
    let benchmarks = &mut Arc::make_mut(node.capability.get_or_insert_default()).benchmarks;
    benchmarks.retain(|benchmark| !benchmark.is_of_link());
    benchmarks.extend(figures.to_benchmarks());
    node
}

/// A daemon sees only what root has stored. With this copy, the user's own surveys see the rest.
async fn keep_copy(mut nodes: Vec<Node>) -> io::Result<()> {
    nodes.retain(|node| node.machine().is_some());
    if nodes.is_empty() || rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let cluster = Cluster::new(nodes);
    let storing = run_blocking(move || OwnSpeeds::store(&cluster)).await;
    storing.map_err(io::Error::other)?
}
