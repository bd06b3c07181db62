//! The processes of a task: ranks that the agent starts, ranks that it only watches, or a series of
//! commands.

mod command;
mod family;
mod interface;
mod lines;
mod open_mpi;
mod own_tree;
mod pipes;
mod pmi;
mod pty;
mod ranks;
mod series;
mod watched;

pub(super) use self::command::allow_descriptors;
pub(super) use self::interface::{LINGER, LOOK_EVERY, Surroundings, Workload};
use self::ranks::{CheckedRanks, Ranks};
use self::series::{CheckedSeries, Series};
use self::watched::Watched;
use crate::base::outcome::Refusal;
use crate::wire::task::{TaskPlan, Work};

/// Work whose directory and program have been found.
pub(super) enum CheckedWork {
    Start(CheckedRanks),
    Watch(String),
    Serve(CheckedSeries),
}

/// Finds out whether the task could start. It blocks for as long as a file system does.
pub(super) fn check(plan: TaskPlan) -> Result<TaskPlan<CheckedWork>, Refusal> {
    let work = match plan.work {
        Work::Start(ranks) => CheckedWork::Start(CheckedRanks::check(ranks)?),
        Work::Watch(mark) => CheckedWork::Watch(mark),
        Work::Serve(series) => CheckedWork::Serve(CheckedSeries::check(series)?),
    };
    Ok(TaskPlan {
        work,
        stop: plan.stop,
        claim: plan.claim,
        keeps_claim: plan.keeps_claim,
    })
}

/// Makes the workload ready. No rank starts before the order to go.
pub(super) fn prepare(
    work: CheckedWork,
    surroundings: Surroundings,
) -> Result<Box<dyn Workload>, Refusal> {
    Ok(match work {
        CheckedWork::Start(ranks) => Box::new(Ranks::prepare(ranks, surroundings)?),
        CheckedWork::Watch(mark) => Box::new(Watched::prepare(mark, surroundings)?),
        CheckedWork::Serve(series) => Box::new(Series::prepare(series, surroundings)?),
    })
}
