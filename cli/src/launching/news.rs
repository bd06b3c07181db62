//! What the user is told while a job runs.

use std::time::Instant;

use rollcall_client::Event;
use rollcall_client::run::{Attempt, Outcome, RankReport, Signal, Verdict};
use rollcall_schemas::{IdSet, nodeset};
use rollcall_support::text::{counted, excerpt};

use crate::terminal::rounded;

/// How many kinds of ending are told. `--report` has all.
const SHOWN_ENDINGS: usize = 20;
/// How much of a set of nodes or ranks is shown.
const MAX_SET_CHARS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// We start the ranks.
    Ranks,
    /// A command starts its own ranks, and speaks for them.
    Command,
    /// We start a shell, whose exit code is only that of its last command.
    Shell,
}

/// The lines that tell of `event`, without the program's name before them.
pub(super) fn lines_for(event: &Event<'_>, kind: JobKind) -> Vec<String> {
    let line = match event {
        Event::Ended(attempt) => return endings(attempt, kind),
        Event::Placed(number @ 2.., placement) => {
            let ranks = counted(placement.ranks().into(), "rank");
            let nodes = node_set(placement.nodes.iter().map(|node| &*node.name));
            format!("attempt {number}: {ranks} on {nodes}")
        }
        Event::LeftToSrun => "inside a Slurm job, ranks on other nodes are left to srun".into(),
        Event::Retrying {
            number,
            most,
            pause,
            awaits_ranks,
            ..
        } => {
            let mut line = format!("attempt {number} of {most} follows in {}", rounded(*pause));
            if *awaits_ranks {
                line += ", when the old ranks must be gone";
            }
            line
        }
        Event::ClaimedOnlyInStore { nodes, reason, .. } => {
            let nodes = node_set(nodes.iter().map(String::as_str));
            let reason = excerpt(reason, 300);
            format!("{nodes}: claimed only in the store, which binds only its own users: {reason}")
        }
        Event::RenewalFailed(error) => {
            format!("the claim cannot be renewed in the store, and may expire there: {error}")
        }
        Event::ClaimLost => {
            "the claim was released or has expired; the job goes on without it".into()
        }
        Event::ClaimLeftToNodes => {
            "the claim was released or has expired in the store; the job's nodes still hold it"
                .into()
        }
        Event::Forwarding {
            local,
            node,
            remote,
        } => {
            format!("localhost:{local} leads to port {remote} on {node}")
        }
        Event::ForwardFailed {
            node,
            remote,
            reason,
        } => {
            format!("port {remote} on {node} cannot be reached: {reason}")
        }
        Event::ClaimLeft(error) => {
            format!("the claim is not released, and expires within a minute: {error}")
        }
        _ => return Vec::new(),
    };
    vec![line]
}

/// The last lines in the log of a job that its node has kept.
pub fn lines_for_log(attempt: &Attempt) -> Vec<String> {
    let lines = endings(attempt, JobKind::Ranks).into_iter();
    lines.map(|line| format!("rollcall: {line}")).collect()
}

/// Ranks that ended alike share a line. Those that we stopped come last.
fn endings(attempt: &Attempt, kind: JobKind) -> Vec<String> {
    // Whoever has pressed Ctrl-C, or closed the pipe, knows why the ranks have ended.
    let is_expected = matches!(attempt.verdict, Verdict::Interrupted(_))
        || attempt.verdict.exit_code() == Signal::PIPE.exit_code();
    let is_worth_telling = |rank: &&RankReport| match rank.outcome {
        Outcome::NodeLost | Outcome::NotLaunched | Outcome::TimedOut => true,
        _ => rank.code != Some(0) && kind == JobKind::Ranks && !is_expected,
    };
    let mut ranks: Vec<_> = attempt.ranks.iter().filter(is_worth_telling).collect();
    ranks.sort_by_key(|rank| (rank.outcome == Outcome::Cancelled, &rank.reason));

    let groups = ranks.chunk_by(|one, other| one.reason == other.reason);
    let mut lines: Vec<_> = groups.map(|alike| ending(alike, kind)).collect();
    if lines.len() > SHOWN_ENDINGS {
        let more = counted((lines.len() - SHOWN_ENDINGS) as u64, "other ending");
        lines.truncate(SHOWN_ENDINGS);
        lines.push(format!("and {more}; --report has all"));
    }
    if let Some(gone_by) = attempt.gone_by {
        let time_left = rounded(gone_by.saturating_duration_since(Instant::now()));
        lines.push(format!(
            "ranks that are left on a lost node stop by themselves within {time_left}"
        ));
    }
    lines
}

fn ending(alike: &[&RankReport], kind: JobKind) -> String {
    let reason = &alike[0].reason;
    let nodes = node_set(alike.iter().map(|rank| &*rank.node));
    let numbers: IdSet = alike.iter().map(|rank| rank.rank).collect();
    let numbers = excerpt(&numbers.to_string(), MAX_SET_CHARS);
    match kind {
        JobKind::Command | JobKind::Shell => format!("{nodes}: {reason}"),
        JobKind::Ranks if alike.len() == 1 => format!("rank {numbers} on {nodes}: {reason}"),
        JobKind::Ranks => format!("ranks {numbers} on {nodes}: {reason}"),
    }
}

pub(super) fn node_set<'a>(names: impl Iterator<Item = &'a str>) -> String {
    excerpt(&nodeset::fold(names), MAX_SET_CHARS)
}
