//! The messages of a *task*, which is one node's processes of one attempt of a job, or the
//! commands that one slot of a sweep runs in turn.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::handle::HandleId;
use super::mpi::{MpiNotice, MpiOrder, MpiPlan};
use crate::base::outcome::{Ending, Refusal};
use crate::base::signals::Signal;
use crate::base::stop::StopPlan;

/// How much of a task's output may be on its way.
pub(crate) const OUTPUT_WINDOW_BYTES: usize = 256 << 10;

/// `W` is the work as the caller has ordered it, or as the agent has checked it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TaskPlan<W = Work> {
    pub(crate) work: W,
    pub(crate) stop: StopPlan,
    /// The claim that the task runs under.
    pub(crate) claim: Option<HandleId>,
    /// Whether that claim is kept for another attempt. Otherwise it ends with the task.
    pub(crate) keeps_claim: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Work {
    /// The agent starts the ranks.
    Start(RanksPlan),
    /// Another launcher starts the ranks, with this mark in their variables or arguments.
    Watch(String),
    /// The agent runs the commands that it is given, one after another.
    Serve(SeriesPlan),
}

/// What a process inherits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub(crate) directory: OsString,
    /// If a name comes twice, the later value holds.
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// Each of these is set only if the node's login has no such variable.
    pub(crate) fallbacks: Vec<(OsString, OsString)>,
    pub(crate) umask: Option<u32>,
}

impl Setting {
    /// This setting with more variables, over which its own hold.
    pub(crate) fn with_defaults(&self, variables: &[(String, String)]) -> Self {
        let defaults = variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        Self {
            directory: self.directory.clone(),
            environment: defaults.chain(self.environment.clone()).collect(),
            fallbacks: self.fallbacks.clone(),
            umask: self.umask,
        }
    }

    /// The variables to add to this process's own. If a name comes twice, the later value holds.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        let is_unset = |(name, _): &&(OsString, OsString)| std::env::var_os(name).is_none();
        let all = self
            .fallbacks
            .iter()
            .filter(is_unset)
            .chain(&self.environment);
        all.map(|(name, value)| (name, value))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SeriesPlan {
    /// The program of all commands, if they have the same.
    pub(crate) program: Option<OsString>,
    pub(crate) setting: Setting,
    /// How long each command may run.
    pub(crate) time_limit: Option<Duration>,
    /// Whether output goes out in lines that start with the command's number, or else as it comes.
    pub(crate) tags_output: bool,
    /// The batch job whose waiting jobs the series gives way to.
    pub(crate) allocation: Option<String>,
    /// The snapshot of which the series gets a tree of its own. The setting's directory is then
    /// relative to that tree.
    pub(crate) snapshot: Option<OsString>,
}

/// One command of a series.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SeriesCommand {
    pub(crate) number: u64,
    pub(crate) attempt: u32,
    pub(crate) words: Vec<ByteBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CommandEnd {
    pub(crate) ending: Ending,
    pub(crate) duration: Duration,
    /// Whether the series was being stopped when the command ended.
    pub(crate) was_stopped: bool,
    pub(crate) has_timed_out: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RanksPlan {
    pub(crate) command: Vec<OsString>,
    pub(crate) setting: Setting,
    pub(crate) first_rank: u32,
    /// Each rank's own variables.
    pub(crate) ranks: Vec<Vec<(String, String)>>,
    /// The cores to which each rank is bound, by their lowest CPUs. It is empty if none is bound.
    pub(crate) cores: Vec<Vec<u32>>,
    /// It is `None` if the ranks are not joined into one MPI job.
    pub(crate) mpi: Option<MpiPlan>,
    pub(crate) tags_output: bool,
    /// Indexed by [`Output`].
    pub(crate) breaks: [Breaks; 2],
    /// The size of the terminal that rank 0 gets in place of pipes.
    pub(crate) terminal: Option<WindowSize>,
}

/// A terminal's size in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WindowSize {
    pub(crate) rows: u16,
    pub(crate) columns: u16,
}

/// Standard output or standard error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Output {
    Out,
    Err,
}

/// Where a rank's output may be cut, so that another rank's can come between.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Breaks {
    Anywhere,
    AtNewline,
    /// With this, a progress bar shows on a terminal.
    AlsoAtReturn,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum TaskOrder {
    /// Starts the ranks, with this port in `MASTER_PORT`.
    Go {
        port: u16,
    },
    /// Adds a command to the end of a series.
    Run(SeriesCommand),
    /// Names the process of the command that starts the ranks, or says that it has ended.
    Command(Option<i32>),
    /// Passes a signal on to the ranks.
    Signal(Signal),
    /// Begins a stop, in which this signal tells the ranks to end.
    Stop(Signal),
    /// Skips the wait before the next step of a stop.
    Hurry,
    /// Standard input for rank 0. An empty buffer means end of input.
    Input(ByteBuf),
    Mpi(MpiOrder),
    /// Gives rank 0's terminal another size.
    Resize(WindowSize),
    /// This many bytes of output have been written, so as many more may be sent.
    Written(usize),
    /// Nobody reads this output any more.
    CloseOutput(Output),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TaskNotice {
    /// The ranks could start. The TCP port is free on the node.
    Ready {
        port: u16,
    },
    Refused(Refusal),
    Ended(RankEnd),
    Mpi(MpiNotice),
    /// The oldest command of a series has ended, and all its output has been sent.
    CommandEnded(CommandEnd),
    /// The commands of a series with these numbers have not started, and never will.
    Returned(Vec<u64>),
    /// Another job waits for room, so the series starts no more commands.
    Yielded,
    Output(Output, ByteBuf),
    /// Rank 0 has taken one piece of input.
    InputTaken,
    /// No process of the task is left. Only output may follow.
    Gone {
        had_ranks: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RankEnd {
    pub(crate) rank: u32,
    pub(crate) ending: Ending,
    /// Whether a stop had begun when the rank ended.
    pub(crate) was_stopped: bool,
    /// How often it has called `MPI_Finalize`.
    pub(crate) finalized: u32,
}
