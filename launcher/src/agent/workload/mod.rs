//! The processes of a task: ranks that the agent starts, or ranks that it only watches.

mod interface;
mod lines;
mod pipes;
mod ranks;
mod watched;

pub(super) use self::interface::{Surroundings, Workload};
use self::ranks::Ranks;
use self::watched::Watched;
use crate::base::outcome::Refusal;
use crate::os::program::Program;
use crate::wire::task::{RanksPlan, TaskPlan, Work};

/// Work whose directory and program have been found.
pub(super) enum CheckedWork {
    Start(RanksPlan, Program),
    Watch(String),
}

/// Finds out whether the task could start. It blocks for as long as a file system does.
pub(super) fn check(plan: TaskPlan) -> Result<TaskPlan<CheckedWork>, Refusal> {
    let work = match plan.work {
        Work::Start(ranks) => {
            let program = ranks::find_program(&ranks)?;
            CheckedWork::Start(ranks, program)
        }
        Work::Watch(mark) => CheckedWork::Watch(mark),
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
        CheckedWork::Start(plan, program) => Box::new(Ranks::prepare(plan, program, surroundings)?),
        CheckedWork::Watch(mark) => Box::new(Watched::prepare(mark, surroundings)?),
    })
}
