//! Lists, reads, stops and removes the jobs in a spool, as any process of their user may.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::log::{self, LogPiece};
use super::record::{END_FILE, End, RECORD_FILE, Record};
use crate::base::{AtPath, KEPT_FOR, Shelf, Spool, SpoolError, age_of, hostname};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Waiting,
    Running,
    Ended {
        exit_code: u8,
        ended_ms: u64,
        /// How much output could not be written to the log.
        unlogged_bytes: u64,
    },
    /// Its keeper is gone, and has left no exit code.
    Lost,
    /// Another machine keeps it, with which this one shares the home. Only that one knows more.
    KeptElsewhere,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedJob {
    /// The name of the job's directory.
    pub key: String,
    pub record: Record,
    pub state: JobState,
}

impl JobState {
    /// Whether the job's keeper is known to run.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Waiting | Self::Running)
    }
}

impl ListedJob {
    fn read(directory: &Path) -> Result<Option<Self>, SpoolError> {
        let Some(record) = Record::read(directory)? else {
            return Ok(None);
        };
        // The process is looked at first, since it writes its end just before it exits.
        let runs_here = record.keeper.runs_here();
        let state = match End::read(directory) {
            Some(end) => JobState::Ended {
                exit_code: end.exit_code,
                ended_ms: end.ended_ms,
                unlogged_bytes: end.unlogged_bytes,
            },
            None if runs_here && record.nodes.is_empty() => JobState::Waiting,
            None if runs_here => JobState::Running,
            // The keeper may have handed the job over, and removed its record.
            None if !directory.join(RECORD_FILE).exists() => return Ok(None),
            None if record.keeper.hostname == hostname() => JobState::Lost,
            None => JobState::KeptElsewhere,
        };
        let key = directory.file_name().unwrap_or_default();
        let key = key.to_string_lossy().into();
        Ok(Some(Self { key, record, state }))
    }
}

/// The jobs in the spool, and why any others cannot be read.
pub(crate) fn list(spool: &Spool) -> Result<(Vec<ListedJob>, Vec<SpoolError>), SpoolError> {
    let mut jobs = Vec::new();
    let mut errors = Vec::new();
    for directory in spool.all_on(Shelf::Jobs)? {
        match ListedJob::read(&directory) {
            Ok(job) => jobs.extend(job),
            Err(error) => errors.push(error),
        }
    }
    Ok((jobs, errors))
}

fn find(spool: &Spool, key: &str) -> Result<Option<(PathBuf, ListedJob)>, SpoolError> {
    let directory = spool.path_of(Shelf::Jobs, key)?;
    Ok(ListedJob::read(&directory)?.map(|job| (directory, job)))
}

/// The job's state, and the piece of its log that was at `position` after that. It is `None` if
/// the job is not here any more.
pub(crate) fn read_log(
    spool: &Spool,
    key: &str,
    position: u64,
) -> Result<Option<(JobState, LogPiece)>, SpoolError> {
    let Some((directory, job)) = find(spool, key)? else {
        return Ok(None);
    };
    match log::read(&directory, position) {
        Ok(piece) => Ok(Some((job.state, piece))),
        Err(_) if !directory.join(RECORD_FILE).exists() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Tells the job's keeper to stop the job, if that runs here.
pub(crate) fn stop(spool: &Spool, key: &str) -> Result<(), SpoolError> {
    if let Some((directory, job)) = find(spool, key)?
        && job.state.is_live()
        && let Some(pid) = Pid::from_raw(job.record.keeper.pid)
        && let Err(errno) = kill_process(pid, Signal::TERM)
        && errno != rustix::io::Errno::SRCH
    {
        return Err(io::Error::from(errno)).at(&directory);
    }
    Ok(())
}

/// Removes the records and the logs of a job, unless its keeper runs here.
pub(crate) fn forget(spool: &Spool, id: &str) -> Result<(), SpoolError> {
    for job in list(spool)?.0 {
        if job.record.id == id && !job.state.is_live() {
            let directory = spool.path_of(Shelf::Jobs, &job.key)?;
            fs::remove_dir_all(&directory).at(&directory)?;
        }
    }
    Ok(())
}

/// Removes the jobs that have been over for long.
pub(super) fn remove_old_jobs(spool: &Spool) {
    for directory in spool.all_on(Shelf::Jobs).unwrap_or_default() {
        if age_of(&directory.join(END_FILE)) <= KEPT_FOR {
            continue;
        }
        let is_over = match ListedJob::read(&directory) {
            Ok(Some(job)) => match job.state {
                JobState::Ended { .. } => true,
                JobState::Lost => has_been_untouched_for_long(&directory),
                JobState::Waiting | JobState::Running | JobState::KeptElsewhere => false,
            },
            Ok(None) => true,
            Err(_) => false,
        };
        if is_over {
            let _ = fs::remove_dir_all(&directory);
        }
    }
}

/// A job that ran for months may have been lost only today.
fn has_been_untouched_for_long(directory: &Path) -> bool {
    let Ok(mut entries) = fs::read_dir(directory) else {
        return false;
    };
    entries.all(|entry| entry.is_ok_and(|entry| age_of(&entry.path()) > KEPT_FOR))
}
