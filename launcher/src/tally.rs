//! Keeps count of how an attempt's ranks end, and finds whose fault it is. It does no I/O, and is told the time.

use std::ops::Range;
use std::time::Duration;

use rollcall_support::text::excerpt;

use crate::outcome::{Cause, Ending, Outcome, RankReport, Refusal, Verdict};
use crate::signals::Signal;

/// Why ranks are stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// A rank or a node has failed.
    Failure,
    TimeLimit,
    /// With whether a checkpoint signal comes first, so that an exit with 0 does not mean that the work is done.
    Signal(Signal, bool),
}

impl Stop {
    /// What tells the ranks to end.
    pub(crate) fn signal(self) -> Signal {
        if let Self::Signal(signal, _) = self {
            signal
        } else {
            Signal::TERM
        }
    }
}

#[derive(Debug)]
enum Fate {
    Ended(Ending),
    Stopped(Stop),
    Lost(String),
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    nodes: Vec<(String, Range<usize>)>,
    fates: Vec<Option<Fate>>,
    /// The first reason to stop.
    pub(crate) stop: Option<Stop>,
    /// The first rank to fail, its code, and when that was heard.
    failure: Option<(usize, u8, Duration)>,
    /// Each with when it was last heard.
    lost: Vec<(usize, Duration)>,
    refused: Vec<(usize, Cause)>,
}

impl Tally {
    /// Each node's name and its count of ranks.
    pub(crate) fn new<'a>(nodes: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let mut tally = Self::default();
        for (name, count) in nodes {
            tally
                .nodes
                .push((name.into(), tally.fates.len()..tally.fates.len() + count));
            tally.fates.resize_with(tally.fates.len() + count, || None);
        }
        tally
    }

    pub(crate) fn first_rank(&self, node: usize) -> u32 {
        self.nodes[node].1.start as u32
    }

    /// Says whether this is the first reason.
    pub(crate) fn on_stop(&mut self, stop: Stop) -> bool {
        let is_first = self.stop.is_none();
        self.stop.get_or_insert(stop);
        is_first
    }

    fn open(&mut self, node: usize) -> impl Iterator<Item = &mut Option<Fate>> {
        self.fates[self.nodes[node].1.clone()]
            .iter_mut()
            .filter(|fate| fate.is_none())
    }

    pub(crate) fn on_refusal(&mut self, node: usize, refusal: &Refusal) {
        self.open(node)
            .for_each(|fate| *fate = Some(Fate::Ended(Ending::NotLaunched(refusal.clone()))));
        self.refused.push((node, refusal.cause));
    }

    /// Says whether that costs a rank.
    pub(crate) fn on_loss(&mut self, node: usize, reason: &str, heard_at: Duration) -> bool {
        let count = self
            .open(node)
            .map(|fate| *fate = Some(Fate::Lost(reason.into())))
            .count();
        self.lost.extend((count > 0).then_some((node, heard_at)));
        count > 0
    }

    /// Says whether the rank has failed.
    pub(crate) fn on_end(
        &mut self,
        node: usize,
        rank: usize,
        ending: Ending,
        was_stopped: bool,
        now: Duration,
    ) -> bool {
        if !self.nodes[node].1.contains(&rank) || self.fates[rank].is_some() {
            return false;
        }
        // A job that handles a signal chooses its own exit code.
        let is_own = |stop: &Stop| {
            matches!(stop, Stop::Signal(_, false)) && ending != Ending::Signalled(Signal::KILL)
        };
        let stop = self.stop.filter(|stop| was_stopped && !is_own(stop));
        let has_failed = stop.is_none() && ending.exit_code() != 0;
        match &ending {
            Ending::NotLaunched(refusal) if has_failed && self.failure.is_none() => {
                self.refused.push((node, refusal.cause))
            }
            _ if has_failed && self.refused.is_empty() => {
                _ = self.failure.get_or_insert((rank, ending.exit_code(), now))
            }
            _ => {}
        }
        self.fates[rank] = Some(stop.map_or(Fate::Ended(ending), Fate::Stopped));
        has_failed
    }

    fn names(&self, nodes: impl Iterator<Item = usize>) -> Vec<String> {
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
            .into_iter()
            .map(|node| self.nodes[node].0.clone())
            .collect()
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let all_exited = self
            .fates
            .iter()
            .all(|fate| matches!(fate, Some(Fate::Ended(Ending::Exited(0)))));
        // A rank may notice a dead peer before we do. If that node has been silent since, the fault is the node's.
        let was_first =
            |(_, heard_at): &(usize, Duration)| self.failure.is_none_or(|(.., at)| *heard_at <= at);
        match (self.stop, self.failure, self.refused.first()) {
            (Some(Stop::Signal(..)), Some((_, code, _)), _) => Verdict::Interrupted(code),
            (Some(Stop::Signal(signal, _)), ..) => {
                Verdict::Interrupted(if all_exited { 0 } else { signal.exit_code() })
            }
            (Some(Stop::TimeLimit), ..) => Verdict::TimedOut,
            _ if self.lost.iter().any(was_first) => {
                let refused = self.refused.iter().map(|(node, _)| *node);
                Verdict::NodesLost(
                    self.names(self.lost.iter().map(|(node, _)| *node).chain(refused)),
                )
            }
            (.., Some((_, first))) => {
                let nodes = self.names(self.refused.iter().map(|(node, _)| *node));
                let is_everywhere = nodes.len()
                    == self
                        .nodes
                        .iter()
                        .filter(|(_, ranks)| !ranks.is_empty())
                        .count();
                let all =
                    |test: fn(Cause) -> bool| self.refused.iter().all(|(_, cause)| test(*cause));
                if all(|cause| cause == Cause::Local)
                    || is_everywhere && all(Cause::may_be_the_jobs)
                {
                    Verdict::Hopeless(first.exit_code())
                } else {
                    Verdict::NodesRefused(nodes, first.exit_code())
                }
            }
            (_, Some((_, code, _)), _) => Verdict::Failed(code),
            _ => Verdict::Succeeded,
        }
    }

    fn describe(&self, fate: Option<&Fate>) -> (Outcome, Option<u8>, String) {
        let since = |stop| match (stop, self.failure) {
            (Stop::Signal(signal, _), _) => format!("rollcall got {signal}"),
            (Stop::TimeLimit, _) => "the time limit was reached".into(),
            (Stop::Failure, Some((rank, ..))) => format!("rank {rank} failed"),
            (Stop::Failure, None) if self.lost.is_empty() => "other ranks could not start".into(),
            (Stop::Failure, None) => "a node was lost".into(),
        };
        match fate {
            Some(Fate::Ended(ending)) => {
                let (outcome, reason) = match ending {
                    Ending::Exited(code) => {
                        (Outcome::Exited, format!("ran and exited with code {code}"))
                    }
                    Ending::Signalled(signal) => {
                        (Outcome::Signalled, format!("killed by {signal}"))
                    }
                    Ending::NotLaunched(refusal) => (
                        Outcome::NotLaunched,
                        format!("never started: {}", excerpt(&refusal.reason, 600)),
                    ),
                };
                (outcome, Some(ending.exit_code()), reason)
            }
            Some(Fate::Lost(reason)) => (
                Outcome::NodeLost,
                Some(125),
                format!("node lost: {}", excerpt(reason, 600)),
            ),
            Some(Fate::Stopped(Stop::TimeLimit)) => (
                Outcome::TimedOut,
                Some(124),
                "stopped at the time limit".into(),
            ),
            Some(Fate::Stopped(stop)) => (
                Outcome::Cancelled,
                None,
                format!("stopped, since {}", since(*stop)),
            ),
            None => (
                Outcome::Cancelled,
                None,
                format!(
                    "held back, since {}",
                    since(self.stop.unwrap_or(Stop::Failure))
                ),
            ),
        }
    }

    pub(crate) fn reports(&self) -> Vec<RankReport> {
        let report = |(node, rank): (&String, usize)| {
            let fate = self.fates[rank].as_ref();
            let (outcome, code, reason) = self.describe(fate);
            let (cause, signal) = match fate {
                Some(Fate::Ended(Ending::NotLaunched(refusal))) => (Some(refusal.cause), None),
                Some(Fate::Ended(Ending::Signalled(signal))) => (None, Some(signal.0)),
                _ => (None, None),
            };
            RankReport {
                rank: rank as u32,
                node: node.clone(),
                outcome,
                code,
                reason,
                cause,
                signal,
            }
        };
        self.nodes
            .iter()
            .flat_map(|(name, ranks)| ranks.clone().map(move |rank| (name, rank)))
            .map(report)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_nodes() -> Tally {
        Tally::new([("n1", 1), ("n2", 1)].into_iter())
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_rank_that_fails_after_its_peer_fell_silent_is_not_blamed() {
        for (heard_at, expected) in [
            (9, Verdict::NodesLost(vec!["n2".into()])),
            (11, Verdict::Failed(3)),
        ] {
            let mut tally = two_nodes();
            assert!(
                tally.on_end(0, 0, Ending::Exited(3), false, at(10))
                    && tally.on_stop(Stop::Failure)
            );
            assert!(tally.on_loss(1, "silent", at(heard_at)));
            assert_eq!(tally.verdict(), expected);
        }
    }

    #[test]
    fn a_missing_program_is_the_nodes_fault_only_if_another_node_has_it() {
        let (mut tally, refusal) = (two_nodes(), Refusal::new(Cause::NoProgram, "x"));
        tally.on_refusal(1, &refusal);
        assert_eq!(
            tally.verdict(),
            Verdict::NodesRefused(vec!["n2".into()], 127)
        );
        assert_eq!(
            tally.reports()[0].reason,
            "held back, since other ranks could not start"
        );
        tally.on_refusal(0, &refusal);
        assert_eq!(tally.verdict(), Verdict::Hopeless(127));
    }

    #[test]
    fn a_node_that_is_lost_after_its_ranks_have_ended_costs_nothing() {
        let mut tally = two_nodes();
        assert!(![0, 1].into_iter().any(|node| tally.on_end(
            node,
            node,
            Ending::Exited(0),
            false,
            at(1)
        )));
        assert!(!tally.on_loss(1, "silent", at(0)));
        assert_eq!(tally.verdict(), Verdict::Succeeded);
    }

    #[test]
    fn an_exit_with_0_after_a_checkpoint_is_no_success() {
        for (checkpoints, code) in [(false, 0), (true, 130)] {
            let mut tally = two_nodes();
            tally.on_stop(Stop::Signal(Signal::INT, checkpoints));
            (0..2).for_each(|node| _ = tally.on_end(node, node, Ending::Exited(0), true, at(1)));
            assert_eq!(tally.verdict(), Verdict::Interrupted(code));
        }
    }
}
