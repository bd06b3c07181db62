//! Takes a job through its attempts: places it, starts it, and decides whether it starts again.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use rollcall_collector::HostList;
use rollcall_launcher::{Launcher, Part, Route, Verdict};
use rollcall_mapper::{Assignment, Placement, Request};

use super::grant::Grant;
use super::parts;
use super::placer::Placer;
use super::recovery::{PAUSES, Recovery};
use super::report::Report;
use super::starting::{Conclusion, Start};
use crate::client::Client;
use crate::event::Event;
use crate::store::Claim;

/// The least time that a later attempt waits for room, since a node may still be tidying up.
const SHORTEST_LATER_WAIT: Duration = Duration::from_secs(3);

/// Makes the command for the attempt with this number.
type MakeCommand<'a> = dyn FnMut(&Placement, &Claim, u32) -> io::Result<Command> + Send + 'a;

/// What starts a job's ranks.
pub(super) enum Starter<'a> {
    Agents,
    /// A command on this machine, such as mpirun.
    Command(&'a mut MakeCommand<'a>),
}

pub(super) struct Attempts<'a> {
    /// It leaves out the nodes that have failed.
    client: Client,
    launcher: &'a mut Launcher,
    recovery: &'a Recovery,
    starter: Starter<'a>,
    placer: Placer,
    report: Report,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(
        client: &Client,
        launcher: &'a mut Launcher,
        recovery: &'a Recovery,
        starter: Starter<'a>,
    ) -> Self {
        launcher.use_ssh(client.current_options().get_ssh().clone());
        if recovery.most_attempts() > 1 {
            launcher.keep_input();
        }
        let does_without_nodes = matches!(starter, Starter::Command(_)) && !recovery.minds_nodes();
        let mut pool = launcher.new_pool();
        if does_without_nodes {
            pool = pool.sharing_links();
        }
        Self {
            client: client.clone(),
            placer: Placer::new(pool, launcher.job(), does_without_nodes),
            launcher,
            recovery,
            starter,
            report: Report::default(),
        }
    }

    /// Each grant is held until the next one is, so that no other job takes the surviving nodes.
    pub(super) async fn run(mut self, request: &Request) -> Report {
        if let Some(cause) = self.why_it_cannot_be_bound(request) {
            return Report::of_usage(cause);
        }
        let holder = self.client.clone();
        let mut request = request.clone();
        let mut granted = self.place(&request, None).await;
        while let Some(grant) = granted.take() {
            let until_next_grant = async {
                request = self.attempt(&request, &grant).await?;
                self.place(&request, Some(&grant)).await
            };
            granted = grant.hold_during(&holder, until_next_grant).await;
            grant.release(&holder).await;
        }
        self.report
    }

    fn why_it_cannot_be_bound(&self, request: &Request) -> Option<&'static str> {
        if !self.launcher.job().is_bound() {
            None
        } else if self.client.allocation().is_some() {
            Some("--bind cannot be used inside a batch job, since the batch system picks its cores")
        } else if request.oversubscribes() {
            Some(
                "--bind cannot be used with --oversubscribe, since ranks then have no cores of their own",
            )
        } else {
            None
        }
    }

    /// Claims room for the next attempt. If there is none, the report says why.
    async fn place(&mut self, request: &Request, replaced: Option<&Grant>) -> Option<Grant> {
        let placing = Box::pin(self.placer.place(&self.client, request, replaced));
        let placed = self.launcher.meanwhile(placing).await;
        self.placer.tidy_up(&self.client).await;
        match placed {
            Ok(Ok(mut grant)) => {
                self.report.attempts += 1;
                if self.report.attempts < self.recovery.most_attempts() {
                    grant.reservation.keep_for_next_attempt();
                }
                grant.confirm(&self.client).await;
                return Some(grant);
            }
            Ok(Err(error)) => self.report.on_unplaced(error),
            Err(verdict) => self.report.on_verdict(&verdict),
        }
        None
    }

    /// Runs one attempt. If another follows, it returns that one's request once it is due.
    async fn attempt(&mut self, request: &Request, grant: &Grant) -> Option<Request> {
        let placement = &grant.placement;
        self.client
            .notify(Event::Placed(self.report.attempts, placement));
        let attempt = match self.start(grant).await {
            Ok(Conclusion::Ended(attempt)) => attempt,
            Ok(Conclusion::HandedOver) => return None,
            Ok(Conclusion::Stopped(verdict)) => {
                self.report.on_verdict(&verdict);
                return None;
            }
            Err(error) => {
                self.report = Report::of_usage(&error.to_string());
                return None;
            }
        };
        self.client.notify(Event::Ended(&attempt));

        let failed = failed_nodes(placement, &attempt.verdict);
        let lost_ranks: u32 = failed.iter().map(|node| node.slots).sum();
        let ranks = placement.ranks();
        let next = self
            .recovery
            .next(request, &attempt.verdict, ranks, ranks - lost_ranks);
        let gone_by = attempt.gone_by;
        self.report.on_attempt(attempt);

        let next = next?;
        if self.report.attempts >= self.recovery.most_attempts() || !self.launcher.may_start_again()
        {
            return None;
        }
        self.client = self.client.clone().exclude(all_names_of(&failed));
        self.client.wait = self.client.wait.max(SHORTEST_LATER_WAIT);
        match self.pause(gone_by).await {
            Ok(()) => Some(next),
            Err(verdict) => {
                self.report.on_verdict(&verdict);
                None
            }
        }
    }

    /// Starts the ranks or the command, and returns when that has ended.
    async fn start(&mut self, grant: &Grant) -> io::Result<Conclusion> {
        let Grant {
            placement,
            claim,
            reservation,
            ..
        } = grant;
        let number = self.report.attempts;
        let allocation = self.client.allocation();
        let route = |assignment: &Assignment| parts::route(&assignment.node, allocation);

        match &mut self.starter {
            Starter::Agents => {
                let mut routes = placement.nodes.iter().map(route);
                if routes.any(|route| matches!(route, Route::Srun(_))) {
                    self.client.notify(Event::LeftToSrun);
                }
                let start = Start {
                    client: &self.client,
                    parts: parts::of(placement, number, self.launcher.job(), allocation),
                    launcher: self.launcher,
                    pool: self.placer.pool(),
                    reservation,
                    may_restart: self.recovery.most_attempts() > 1,
                };
                Box::pin(start.run()).await
            }
            Starter::Command(make_command) => {
                let command = make_command(placement, claim, number)?;
                let mut watched = Vec::new();
                if self.recovery.minds_nodes() {
                    for node in &placement.nodes {
                        watched.push(Part::new(&node.name, route(node), Vec::new()));
                    }
                }
                let escort = self
                    .launcher
                    .escort_reserved(command, &watched, reservation);
                Ok(Conclusion::Ended(escort.await))
            }
        }
    }

    /// Waits until the next attempt is due, which is not before the old ranks must be gone.
    async fn pause(&mut self, gone_by: Option<Instant>) -> Result<(), Verdict> {
        let backoff = PAUSES.delay(self.report.attempts.saturating_sub(1));
        let fence = gone_by.map_or(Duration::ZERO, |by| {
            by.saturating_duration_since(Instant::now())
        });
        let pause = backoff.max(fence);
        self.client.notify(Event::Retrying {
            number: self.report.attempts + 1,
            most: self.recovery.most_attempts(),
            pause,
            awaits_ranks: fence > backoff,
        });
        self.launcher.meanwhile(tokio::time::sleep(pause)).await
    }
}

/// The nodes that `verdict` blames.
fn failed_nodes<'a>(placement: &'a Placement, verdict: &Verdict) -> Vec<&'a Assignment> {
    let (Verdict::NodesLost(names) | Verdict::NodesRefused(names, _)) = verdict else {
        return Vec::new();
    };
    let nodes = placement.nodes.iter();
    nodes.filter(|node| names.contains(&node.name)).collect()
}

/// The hosts under which these nodes are listed, their aliases included.
fn all_names_of(nodes: &[&Assignment]) -> HostList {
    let mut names = Vec::new();
    for Assignment { node, .. } in nodes {
        names.push(&*node.name);
        names.extend(node.aliases.iter().flat_map(|aliases| aliases.iter()));
    }
    names.iter().filter_map(|name| name.parse().ok()).collect()
}
