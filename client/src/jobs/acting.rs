//! Reads a job's log, stops the job, fetches its results, or forgets it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rollcall_spool::{JobState, LogPiece, NodeSpool, SpoolError};
use rollcall_support::text::excerpt;

use super::finding::Jobs;
use super::known::KnownJob;
use crate::extras::{Destination, FetchReport};

/// How often a job that is being stopped is looked at.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// To remove a large tree from a file server takes long.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("job {0} was not detached, or its keeper was not asked; only its results are known")]
    NoRecord(String),
    #[error(
        "job {id} is kept by {}, which was not asked or does not answer",
        excerpt(keeper, 255)
    )]
    KeptElsewhere { id: String, keeper: String },
    #[error("job {0} is not over; `rollcall stop` ends it")]
    StillLive(String),
    #[error(
        "job {0} has no results on these nodes; only a job with --sync or --fetch has, from its \
         start until they are fetched"
    )]
    NoSnapshot(String),
    #[error(
        "job {0} runs without a copy, so --overwrite could replace a file that it is writing; wait \
         for its end"
    )]
    MayBeItsOwnFiles(String),
    #[error("{machine}: {reason}")]
    Machine { machine: String, reason: String },
}

/// Reads one job's log from its start.
pub struct LogReader<'a> {
    jobs: &'a mut Jobs,
    machine: usize,
    key: String,
    position: u64,
}

pub enum LogStep {
    /// The next bytes. `skipped` tells how many before them the log has dropped.
    Output { skipped: u64, bytes: Vec<u8> },
    /// All has been read that was there when the job was in this state.
    CaughtUp(JobState),
    /// The record is gone, as when a job that waited has been handed to its node.
    Moved,
}

impl LogReader<'_> {
    pub async fn next(&mut self) -> Result<LogStep, ActionError> {
        let key = self.key.clone();
        let position = self.position;
        let read = move |spool: &mut NodeSpool| spool.read_log(&key, position);
        let timeout = self.jobs.answer_time;
        Ok(match self.jobs.call(self.machine, timeout, read).await? {
            None => LogStep::Moved,
            Some((state, piece)) if piece.bytes.is_empty() => LogStep::CaughtUp(state),
            Some((_, LogPiece { start, bytes })) => {
                self.position = start.saturating_add(bytes.len() as u64);
                LogStep::Output {
                    skipped: start.saturating_sub(position),
                    bytes: bytes.into_vec(),
                }
            }
        })
    }
}

impl Jobs {
    pub fn log_of(&mut self, job: &KnownJob) -> Result<LogReader<'_>, ActionError> {
        let Some((machine, listed)) = &job.kept else {
            return Err(ActionError::NoRecord(job.id.clone()));
        };
        Ok(LogReader {
            jobs: self,
            machine: *machine,
            key: listed.key.clone(),
            position: 0,
        })
    }

    /// Tells the job to stop, and gives its state once it has or `patience` is over. That is `None`
    /// if the job has been handed to its node meanwhile.
    pub async fn stop(
        &mut self,
        job: &KnownJob,
        patience: Duration,
    ) -> Result<Option<JobState>, ActionError> {
        check_keeper_was_asked(job)?;
        let mut log = self.log_of(job)?;
        let key = log.key.clone();
        let timeout = log.jobs.answer_time;
        log.jobs
            .call(log.machine, timeout, move |spool| spool.stop(&key))
            .await?;

        // Beyond the log's end, a read tells only the state.
        log.position = u64::MAX;
        let deadline = Instant::now() + patience;
        loop {
            match log.next().await? {
                LogStep::CaughtUp(state) if state.is_live() && Instant::now() < deadline => {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                LogStep::CaughtUp(state) => return Ok(Some(state)),
                LogStep::Moved | LogStep::Output { .. } => return Ok(None),
            }
        }
    }

    pub async fn fetch(
        &mut self,
        job: &KnownJob,
        destination: &Destination,
    ) -> Result<FetchReport, ActionError> {
        let abouts: Vec<_> = job.snapshots().map(|snapshot| &snapshot.about).collect();
        if abouts.is_empty() {
            return Err(ActionError::NoSnapshot(job.id.clone()));
        }
        let may_run = job.is_live() || job.snapshots().any(|snapshot| snapshot.is_in_use);
        if destination.overwrites && may_run && abouts.iter().any(|about| about.outside.is_some()) {
            return Err(ActionError::MayBeItsOwnFiles(job.id.clone()));
        }
        let mut report = FetchReport::new(&abouts);
        let keeps_apart = report.folder.is_some();
        for (machine, snapshot) in &job.snapshots {
            let link = &mut self.machines[*machine].link;
            let fetch = destination.fetch(link, &snapshot.name, &snapshot.about, keeps_apart);
            report.add(&snapshot.about.node, fetch.await);
        }
        for node in self.missing_nodes(job) {
            let reason = "it was not asked or does not answer, or its results are gone".into();
            report.problems.push((node, reason));
        }
        Ok(report)
    }

    /// The nodes that may have results of the job, and have shown no snapshot of it.
    fn missing_nodes(&self, job: &KnownJob) -> Vec<String> {
        let is_alone = job.snapshots().any(|snapshot| snapshot.about.is_alone);
        let suspects: Vec<&String> = match job.detached() {
            Some(listed) => listed.record.nodes.iter().collect(),
            None if is_alone => Vec::new(),
            None => self.unasked.iter().map(|machine| &machine.name).collect(),
        };
        let has_shown = |node: &&String| job.snapshots().any(|it| it.about.node == **node);
        suspects
            .into_iter()
            .filter(|node| !has_shown(node))
            .cloned()
            .collect()
    }

    /// Removes the record, the log and the results of a job that is over.
    pub async fn forget(&mut self, job: &KnownJob) -> Result<(), ActionError> {
        check_keeper_was_asked(job)?;
        if job.is_live() {
            return Err(ActionError::StillLive(job.id.clone()));
        }
        let with_snapshots = job.snapshots.iter().map(|(machine, _)| *machine);
        let with_record = job.kept.iter().map(|(machine, _)| *machine);
        for machine in with_snapshots.chain(with_record).collect::<BTreeSet<_>>() {
            let id = job.id.clone();
            self.call(machine, REMOVAL_TIMEOUT, move |spool| spool.forget(&id))
                .await?;
        }
        Ok(())
    }

    async fn call<T: Send + 'static>(
        &mut self,
        machine: usize,
        timeout: Duration,
        work: impl FnOnce(&mut NodeSpool) -> Result<T, SpoolError> + Send + 'static,
    ) -> Result<T, ActionError> {
        let machine = &mut self.machines[machine];
        let called = machine.link.call(timeout, work).await;
        called.map_err(|error| ActionError::Machine {
            machine: machine.name.clone(),
            reason: error.reason,
        })
    }
}

fn check_keeper_was_asked(job: &KnownJob) -> Result<(), ActionError> {
    match job.detached() {
        Some(listed) if listed.state == JobState::KeptElsewhere => {
            Err(ActionError::KeptElsewhere {
                id: job.id.clone(),
                keeper: listed.record.keeper_hostname().into(),
            })
        }
        _ => Ok(()),
    }
}
