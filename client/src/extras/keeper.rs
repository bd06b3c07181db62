//! Keeps the record and the log of a detached job that this process runs. Threads write both, so a
//! disk that hangs does not keep the process from its heartbeat.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, JoinHandle};

use rollcall_launcher::{Job, Launcher, Signals};
use rollcall_spool::{KeptJob, Record, Spool};

use crate::os::user;

/// If this is dropped without [`Keeper::end`], the job's record is removed.
pub struct Keeper {
    updates: KeeperUpdates,
    /// The job's output goes in here.
    log: UnixStream,
    /// It gives the number of bytes that the log could not take.
    logger: Option<JoinHandle<u64>>,
    recorder: Option<JoinHandle<()>>,
}

/// Changes a job's record without waiting for that.
#[derive(Clone)]
pub struct KeeperUpdates(Sender<Update>);

enum Update {
    Nodes(Vec<String>),
    Then(Box<dyn FnOnce() + Send>),
    End { exit_code: u8, unlogged_bytes: u64 },
    Discard,
}

impl Keeper {
    /// Makes the record of a job that waits. This blocks.
    pub fn start(id: &str, name: Option<&str>, job: &Job) -> io::Result<Self> {
        let user = user::name(rustix::process::geteuid().as_raw());
        let command = job
            .command()
            .iter()
            .map(|word| word.to_string_lossy().into());
        let record = Record::new(id, name, user, command.collect());
        let created = Spool::usual().and_then(|spool| KeptJob::create(&spool, record));
        let (kept, log_writer) = created
            .map_err(|error| io::Error::other(format!("the job cannot be recorded: {error}")))?;

        let (log, output) = UnixStream::pair()?;
        let (sender, updates) = channel();
        Ok(Self {
            updates: KeeperUpdates(sender),
            log,
            logger: Some(Builder::new().spawn(move || log_writer.take_all(output))?),
            recorder: Some(Builder::new().spawn(move || record_all(kept, updates))?),
        })
    }

    /// A launcher whose output goes to the log.
    pub fn launcher(&self, job: Job) -> io::Result<Launcher> {
        Launcher::unattended(job, Signals::of_process()?, &self.log)
    }

    pub fn updates(&self) -> KeeperUpdates {
        self.updates.clone()
    }

    /// Records the job's end, after all that its launcher has printed. This blocks.
    pub fn end(mut self, exit_code: u8) {
        let unlogged_bytes = self.close_log();
        self.updates.send(Update::End {
            exit_code,
            unlogged_bytes,
        });
    }

    fn close_log(&mut self) -> u64 {
        let _ = self.log.shutdown(Shutdown::Write);
        let logger = self.logger.take();
        logger.and_then(|logger| logger.join().ok()).unwrap_or(0)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.close_log();
        self.updates.send(Update::Discard);
        if let Some(recorder) = self.recorder.take() {
            let _ = recorder.join();
        }
    }
}

impl KeeperUpdates {
    /// Records that the job runs, and on these nodes.
    pub fn set_nodes(&self, nodes: &[String]) {
        self.send(Update::Nodes(nodes.into()));
    }

    /// Calls `action` once the changes so far are recorded.
    pub fn then(&self, action: impl FnOnce() + Send + 'static) {
        self.send(Update::Then(Box::new(action)));
    }

    fn send(&self, update: Update) {
        let _ = self.0.send(update);
    }
}

fn record_all(mut job: KeptJob, updates: Receiver<Update>) {
    for update in updates {
        match update {
            Update::Nodes(nodes) => job.set_nodes(nodes),
            Update::Then(action) => action(),
            Update::End {
                exit_code,
                unlogged_bytes,
            } => return job.end(exit_code, unlogged_bytes),
            Update::Discard => break,
        }
    }
    job.discard();
}
