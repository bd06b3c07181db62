//! How a rank ended, and whose fault that is.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use nix::errno::Errno;
use rollcall_ssh::SshError;
use rollcall_support::text::excerpt;
use serde::{Deserialize, Serialize};

use super::signals::Signal;

/// How a rank ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It ran and exited.
    Exited,
    /// It ran and a signal ended it.
    Signalled,
    /// It never started.
    NotLaunched,
    /// Its node was lost while it ran.
    NodeLost,
    /// It was stopped at the time limit.
    TimedOut,
    /// It was stopped, or held back, because of another rank or a signal.
    Cancelled,
}

/// Why a rank never started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// There is no such program.
    NoProgram,
    /// The program or the directory is closed to this user.
    NoPermission,
    /// The program's interpreter or loader is missing, or it is no program for that node.
    BadInterpreter,
    /// There is no such working directory.
    NoDirectory,
    /// The node has too few processes, descriptors or memory left.
    NoResources,
    /// The login was refused.
    LoginRefused,
    /// The node could not be reached.
    Unreachable,
    /// The node has no Rollcall, and cannot get ours.
    NoSoftware,
    /// Something is wrong on this machine.
    Local,
    /// The node's claims could not be read, or the job's claim could not be held there.
    NoClaim,
    /// The program's MPI can be started as one job only by its own mpirun.
    NeedsMpirun,
}

impl Cause {
    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::NoProgram => 127,
            Self::NoPermission | Self::BadInterpreter | Self::NoDirectory | Self::NoResources => {
                126
            }
            Self::LoginRefused
            | Self::Unreachable
            | Self::NoSoftware
            | Self::Local
            | Self::NoClaim
            | Self::NeedsMpirun => 125,
        }
    }

    /// Whether the job would fail in this way on any node, unless another node shows otherwise.
    pub(crate) fn may_be_the_jobs(self) -> bool {
        self.exit_code() > 125 && self != Self::NoResources
    }
}

/// What became of one rank.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RankReport {
    /// Its number, from 0.
    pub rank: u32,
    /// Its node.
    pub node: String,
    /// How it ended.
    pub outcome: Outcome,
    /// The exit code that it stands for: its own, 128 + N after signal N, or one from 124 to 127. A
    /// rank that was cancelled has none.
    pub code: Option<u8>,
    /// How it ended, for a person.
    pub reason: String,
    /// Why it never started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The number of the signal that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// For [`Cause::NeedsMpirun`], the command that starts the program.
    #[doc(hidden)]
    #[serde(skip)]
    pub mpirun: Option<String>,
}

/// Whose fault it is that an attempt ended, with the exit code.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every rank exited with 0.
    Succeeded,
    /// The job ran, and failed.
    Failed(u8),
    /// It could not start, and would not elsewhere.
    Hopeless(u8),
    /// These nodes could not start their ranks.
    NodesRefused(Vec<String>, u8),
    /// These nodes were lost while the job ran.
    NodesLost(Vec<String>),
    /// Its time ran out.
    TimedOut,
    /// It was told to end.
    Interrupted(u8),
}

impl Verdict {
    /// What `rollcall run` exits with.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Succeeded => 0,
            Self::Failed(code)
            | Self::Hopeless(code)
            | Self::NodesRefused(_, code)
            | Self::Interrupted(code) => *code,
            Self::NodesLost(_) => 125,
            Self::TimedOut => 124,
        }
    }
}

/// One start of a job, which has ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attempt {
    /// What became of each rank, in their order. A command that starts its own ranks has one entry
    /// for itself, and one for each node that failed.
    pub ranks: Vec<RankReport>,
    /// Whose fault it is.
    pub verdict: Verdict,
    /// If ranks may still run on a lost node: when they must have ended.
    pub gone_by: Option<Instant>,
}

/// Why a node does not start a rank.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) reason: String,
    /// For [`Cause::NeedsMpirun`], the command that starts the program.
    pub(crate) mpirun: Option<String>,
}

impl Refusal {
    pub(crate) fn new(cause: Cause, reason: impl Into<String>) -> Self {
        Self {
            cause,
            reason: reason.into(),
            mpirun: None,
        }
    }

    /// The refusal for a program that was found, and then did not start.
    pub(crate) fn of_exec(program: &OsStr, error: &io::Error) -> Self {
        let errno = Errno::from_raw(error.raw_os_error().unwrap_or(Errno::EINVAL as i32));
        let (cause, reason) = match errno {
            Errno::ENOENT => (
                Cause::BadInterpreter,
                "bad interpreter: its loader is missing".into(),
            ),
            Errno::ENOEXEC => (
                Cause::BadInterpreter,
                "it is no program for this kind of machine".into(),
            ),
            Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => (
                Cause::NoResources,
                format!("out of resources: {}", errno.desc().to_lowercase()),
            ),
            _ => (Cause::NoPermission, errno.desc().to_lowercase()),
        };
        Self::of_program(program, cause, &reason)
    }

    /// A refusal whose reason starts with the program's name.
    pub(crate) fn of_program(program: &OsStr, cause: Cause, reason: &str) -> Self {
        let name = excerpt(&program.to_string_lossy(), 200);
        Self::new(cause, format!("{name}: {reason}"))
    }
}

impl From<SshError> for Refusal {
    fn from(error: SshError) -> Self {
        let cause = match error {
            SshError::Refused(_) | SshError::HostKey(_) => Cause::LoginRefused,
            SshError::Software(_) => Cause::NoSoftware,
            SshError::Local(_) => Cause::Local,
            _ => Cause::Unreachable,
        };
        Self::new(cause, error.to_string())
    }
}

/// What an agent knows of a rank's end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ending {
    Exited(u8),
    Signalled(Signal),
    NotLaunched(Refusal),
    /// It has called `MPI_Abort` with this code.
    Aborted(u8),
    /// It has exited with 0 or sent nonsense, and has left the MPI job unable to go on. The text says
    /// how, for a person.
    BrokeMpi(String),
}

impl Ending {
    /// Whether the other ranks cannot go on, whatever the user has said.
    pub(crate) fn ends_mpi_job(&self) -> bool {
        matches!(self, Self::Aborted(_) | Self::BrokeMpi(_))
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Exited(code) | Self::Aborted(code) => *code,
            Self::BrokeMpi(_) => 1,
            Self::Signalled(signal) => signal.exit_code(),
            Self::NotLaunched(refusal) => refusal.cause.exit_code(),
        }
    }
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(number) => Self::Signalled(Signal(number)),
            None => Self::Exited(status.code().unwrap_or(0) as u8),
        }
    }
}
