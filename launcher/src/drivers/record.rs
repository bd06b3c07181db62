//! Records how an attempt's ranks end, and finds whose fault that is. It does no I/O, and is told
//! the time.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use crate::base::outcome::{Cause, Ending, RankReport, Refusal, Verdict};
use crate::base::process_result::ProcessResult;
use crate::base::signals::Signal;
use crate::pool::Loss;
use crate::wire::task::RankEnd;

/// Why ranks are stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StopCause {
    /// A rank or a node has failed.
    Failure,
    TimeLimit,
    Signal {
        signal: Signal,
        /// Whether the job's exit code is its answer to the signal. After a checkpoint signal it is
        /// not, since an exit with 0 does not mean that the work is done.
        is_jobs_to_answer: bool,
    },
}

impl StopCause {
    /// The signal that tells the ranks to end.
    pub(super) fn signal(self) -> Signal {
        match self {
            Self::Signal { signal, .. } => signal,
            Self::Failure | Self::TimeLimit => Signal::TERM,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct AttemptRecord {
    nodes: Vec<NodeRanks>,
    /// What has become of each rank. It is `None` while that is open.
    fates: Vec<Option<Fate>>,
    /// The first cause of a stop.
    stop: Option<StopCause>,
    first_failure: Option<RankFailure>,
    lost_nodes: Vec<LostNode>,
    refusals: Vec<NodeRefusal>,
}

#[derive(Debug)]
struct NodeRanks {
    name: String,
    ranks: Range<usize>,
}

#[derive(Debug, Clone)]
enum Fate {
    Ended(Ending),
    Stopped(StopCause),
    Lost(String),
}

#[derive(Debug, Clone, Copy)]
struct RankFailure {
    rank: usize,
    code: u8,
    heard_at: Duration,
}

#[derive(Debug)]
struct LostNode {
    node: usize,
    heard_at: Duration,
}

#[derive(Debug)]
struct NodeRefusal {
    node: usize,
    cause: Cause,
}

impl AttemptRecord {
    /// Adds a node, whose ranks get the next numbers.
    pub(super) fn add_node(&mut self, name: &str, rank_count: usize) {
        let ranks = self.fates.len()..self.fates.len() + rank_count;
        self.fates.resize(ranks.end, None);
        let name = name.into();
        self.nodes.push(NodeRanks { name, ranks });
    }

    pub(super) fn name_of(&self, node: usize) -> &str {
        &self.nodes[node].name
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// Returns whether this is the first cause, which begins the stop.
    pub(super) fn on_stop(&mut self, cause: StopCause) -> bool {
        let is_first = self.stop.is_none();
        self.stop.get_or_insert(cause);
        is_first
    }

    pub(super) fn on_refusal(&mut self, node: usize, refusal: &Refusal) {
        self.settle_open_ranks(node, &Fate::Ended(Ending::NotLaunched(refusal.clone())));
        let cause = refusal.cause;
        self.refusals.push(NodeRefusal { node, cause });
    }

    /// Returns whether the loss costs a rank.
    pub(super) fn on_loss(&mut self, node: usize, loss: &Loss) -> bool {
        let had_ranks = self.settle_open_ranks(node, &Fate::Lost(loss.reason.clone()));
        if had_ranks {
            let heard_at = loss.heard_at;
            self.lost_nodes.push(LostNode { node, heard_at });
        }
        had_ranks
    }

    /// Gives `fate` to the node's ranks that have none yet, and returns whether there were any.
    fn settle_open_ranks(&mut self, node: usize, fate: &Fate) -> bool {
        let mut has_settled_any = false;
        for rank in self.nodes[node].ranks.clone() {
            if self.fates[rank].is_none() {
                self.fates[rank] = Some(fate.clone());
                has_settled_any = true;
            }
        }
        has_settled_any
    }

    /// Returns whether the rank has failed by itself.
    pub(super) fn on_end(&mut self, node: usize, end: RankEnd, now: Duration) -> bool {
        let rank = end.rank as usize;
        if !self.nodes[node].ranks.contains(&rank) || self.fates[rank].is_some() {
            return false;
        }
        if let Some(cause) = self.stop_that_explains(&end) {
            self.fates[rank] = Some(Fate::Stopped(cause));
            return false;
        }

        let code = end.ending.exit_code();
        // Whichever comes first, a refusal or a failure, is the cause of the attempt's end.
        let has_failed = code != 0 || end.ending.ends_mpi_job();
        if has_failed && self.first_failure.is_none() {
            if let Ending::NotLaunched(Refusal { cause, .. }) = end.ending {
                self.refusals.push(NodeRefusal { node, cause });
            } else if self.refusals.is_empty() {
                let heard_at = now;
                self.first_failure = Some(RankFailure {
                    rank,
                    code,
                    heard_at,
                });
            }
        }
        self.fates[rank] = Some(Fate::Ended(end.ending));
        has_failed
    }

    /// Notes that the MPI job lacks a rank that has ended. If that has exited with 0, it has failed
    /// all the same.
    pub(super) fn on_missing_from_mpi(&mut self, rank: u32, now: Duration) {
        let rank = rank as usize;
        if let Some(Some(Fate::Ended(ending @ Ending::Exited(0)))) = self.fates.get_mut(rank) {
            let reason = "exited with code 0 before MPI_Finalize, so the MPI job cannot go on; if the \
                          ranks are not one MPI job, give --no-mpi";
            *ending = Ending::BrokeMpi(reason.into());
            self.first_failure.get_or_insert(RankFailure {
                rank,
                code: ending.exit_code(),
                heard_at: now,
            });
        }
    }

    /// The stop that has ended a rank, unless the rank has chosen its exit code itself.
    fn stop_that_explains(&self, end: &RankEnd) -> Option<StopCause> {
        match self.stop? {
            _ if !end.was_stopped => None,
            StopCause::Signal {
                is_jobs_to_answer: true,
                ..
            } if end.ending != Ending::Signalled(Signal::KILL) => None,
            cause => Some(cause),
        }
    }

    pub(super) fn verdict(&self) -> Verdict {
        match self.stop {
            Some(StopCause::Signal { signal, .. }) => return self.verdict_after(signal),
            Some(StopCause::TimeLimit) => return Verdict::TimedOut,
            Some(StopCause::Failure) | None => {}
        }
        if self.was_node_lost_first() {
            let lost = self.lost_nodes.iter().map(|lost| lost.node);
            let refusing = self.refusals.iter().map(|refusal| refusal.node);
            return Verdict::NodesLost(self.names(lost.chain(refusing)));
        }
        if let Some(first) = self.refusals.first() {
            return self.verdict_of_refusals(first.cause.exit_code());
        }
        match self.first_failure {
            Some(failure) => Verdict::Failed(failure.code),
            None => Verdict::Succeeded,
        }
    }

    fn verdict_after(&self, signal: Signal) -> Verdict {
        let has_succeeded =
            |fate: &Option<Fate>| matches!(fate, Some(Fate::Ended(Ending::Exited(0))));
        let code = match self.first_failure {
            Some(failure) => failure.code,
            None if self.fates.iter().all(has_succeeded) => 0,
            None => signal.exit_code(),
        };
        Verdict::Interrupted(code)
    }

    /// A rank may notice a dead peer before we do. If that node has been silent since before the
    /// rank failed, the fault is the node's.
    fn was_node_lost_first(&self) -> bool {
        let failed_at = self
            .first_failure
            .map_or(Duration::MAX, |failure| failure.heard_at);
        self.lost_nodes
            .iter()
            .any(|lost| lost.heard_at <= failed_at)
    }

    fn verdict_of_refusals(&self, code: u8) -> Verdict {
        let refusing = self.names(self.refusals.iter().map(|refusal| refusal.node));
        let with_ranks = self.nodes.iter().filter(|node| !node.ranks.is_empty());
        let is_everywhere = refusing.len() == with_ranks.count();

        let mut causes = self.refusals.iter().map(|refusal| refusal.cause);
        let is_ours = causes.clone().all(|cause| cause == Cause::Local);
        let needs_mpirun = causes.clone().any(|cause| cause == Cause::NeedsMpirun);
        if is_ours || needs_mpirun || is_everywhere && causes.all(Cause::may_be_the_jobs) {
            Verdict::Hopeless(code)
        } else {
            Verdict::NodesRefused(refusing, code)
        }
    }

    /// The names of these nodes, each once and in the job's order.
    fn names(&self, nodes: impl Iterator<Item = usize>) -> Vec<String> {
        let nodes: BTreeSet<_> = nodes.collect();
        nodes
            .iter()
            .map(|node| self.name_of(*node).into())
            .collect()
    }

    pub(super) fn reports(&self) -> Vec<RankReport> {
        let mut reports = Vec::new();
        for node in &self.nodes {
            for rank in node.ranks.clone() {
                reports.push(self.report(&node.name, rank));
            }
        }
        reports
    }

    fn report(&self, node: &str, rank: usize) -> RankReport {
        let result = match &self.fates[rank] {
            Some(Fate::Ended(ending)) => ProcessResult::of_ending(ending),
            Some(Fate::Lost(reason)) => ProcessResult::node_lost(reason),
            Some(Fate::Stopped(StopCause::TimeLimit)) => ProcessResult::timed_out(),
            Some(Fate::Stopped(cause)) => {
                ProcessResult::cancelled(format!("stopped, since {}", self.explain(*cause)))
            }
            None => {
                let cause = self.stop.unwrap_or(StopCause::Failure);
                ProcessResult::cancelled(format!("held back, since {}", self.explain(cause)))
            }
        };
        let mpirun = match &self.fates[rank] {
            Some(Fate::Ended(Ending::NotLaunched(refusal))) => refusal.mpirun.clone(),
            _ => None,
        };
        RankReport {
            mpirun,
            rank: rank as u32,
            node: node.into(),
            outcome: result.outcome,
            code: result.code,
            reason: result.reason,
            cause: result.cause,
            signal: result.signal,
        }
    }

    fn explain(&self, cause: StopCause) -> String {
        match (cause, self.first_failure) {
            (StopCause::Signal { signal, .. }, _) => format!("rollcall got {signal}"),
            (StopCause::TimeLimit, _) => "the time limit was reached".into(),
            (StopCause::Failure, Some(failure)) => format!("rank {} failed", failure.rank),
            _ if self.lost_nodes.is_empty() => "other ranks could not start".into(),
            _ => "a node was lost".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_nodes() -> AttemptRecord {
        let mut record = AttemptRecord::default();
        record.add_node("n1", 1);
        record.add_node("n2", 1);
        record
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn exit(rank: u32, code: u8) -> RankEnd {
        RankEnd {
            rank,
            ending: Ending::Exited(code),
            was_stopped: false,
            finalized: 0,
        }
    }

    fn silent_since(seconds: u64) -> Loss {
        Loss {
            reason: "silent".into(),
            heard_at: at(seconds),
        }
    }

    #[test]
    fn a_rank_that_fails_after_its_peer_fell_silent_is_not_blamed() {
        let cases = [
            (9, Verdict::NodesLost(vec!["n2".into()])),
            (11, Verdict::Failed(3)),
        ];
        for (heard_at, expected) in cases {
            let mut record = two_nodes();
            assert!(record.on_end(0, exit(0, 3), at(10)));
            assert!(record.on_stop(StopCause::Failure));
            assert!(record.on_loss(1, &silent_since(heard_at)));
            assert_eq!(record.verdict(), expected);
        }
    }

    #[test]
    fn a_missing_program_is_the_nodes_fault_only_if_another_node_has_it() {
        let mut record = two_nodes();
        let refusal = Refusal::new(Cause::NoProgram, "x");
        record.on_refusal(1, &refusal);
        assert_eq!(
            record.verdict(),
            Verdict::NodesRefused(vec!["n2".into()], 127)
        );
        assert_eq!(
            record.reports()[0].reason,
            "held back, since other ranks could not start"
        );

        record.on_refusal(0, &refusal);
        assert_eq!(record.verdict(), Verdict::Hopeless(127));
    }

    #[test]
    fn a_node_that_is_lost_after_its_ranks_have_ended_costs_nothing() {
        let mut record = two_nodes();
        assert!(!record.on_end(0, exit(0, 0), at(1)));
        assert!(!record.on_end(1, exit(1, 0), at(1)));
        assert!(!record.on_loss(1, &silent_since(0)));
        assert_eq!(record.verdict(), Verdict::Succeeded);
    }

    #[test]
    fn an_exit_with_0_after_a_checkpoint_is_no_success() {
        for (is_jobs_to_answer, code) in [(true, 0), (false, 130)] {
            let mut record = two_nodes();
            record.on_stop(StopCause::Signal {
                signal: Signal::INT,
                is_jobs_to_answer,
            });
            for rank in 0..2 {
                let mut end = exit(rank, 0);
                end.was_stopped = true;
                record.on_end(rank as usize, end, at(1));
            }
            assert_eq!(record.verdict(), Verdict::Interrupted(code));
        }
    }
}
