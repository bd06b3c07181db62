//! The node's end of the conversation.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

use serde::Serialize;

use super::channel::Channel;
use super::protocol::{Answer, Content, Delivery, Inventory, Request};
use crate::base::{AtPath, Shelf, Spool, SpoolError, TreePath};
use crate::job;
use crate::snapshot::{self, About, Draft, ResultFile, Snapshot};
use crate::tree::{Manifest, Stamp};

/// Answers a caller until that has gone, or something has failed.
pub fn serve(channel: Channel, spool: Result<Spool, SpoolError>) {
    let mut server = Server {
        channel,
        held: None,
    };
    let Err(error) = spool.and_then(|spool| server.answer_all(&spool));
    let _ = server.channel.send(&Answer::<()>::Err(error.to_string()));
}

struct Server {
    channel: Channel,
    /// The snapshot that this conversation has built.
    held: Option<(Snapshot, Manifest)>,
}

impl Server {
    fn answer_all(&mut self, spool: &Spool) -> Result<Infallible, SpoolError> {
        loop {
            match self.channel.receive()? {
                Request::Sync {
                    name,
                    about,
                    manifest,
                } => self.sync(spool, &name, about, manifest.into_owned())?,
                Request::Release => self.release()?,
                Request::Fetch { snapshot, paths } => self.deliver(spool, &snapshot, &paths)?,
                Request::List { counts_leftovers } => {
                    let (jobs, errors) = job::list(spool)?;
                    self.answer(Inventory {
                        jobs,
                        snapshots: snapshot::list(spool, counts_leftovers)?,
                        unreadable: errors.iter().map(ToString::to_string).collect(),
                    })?;
                }
                Request::ReadLog { key, position } => {
                    self.answer(job::read_log(spool, &key, position)?)?;
                }
                Request::Stop { key } => {
                    job::stop(spool, &key)?;
                    self.answer(())?;
                }
                Request::Forget { job_id } => {
                    snapshot::forget(spool, &job_id)?;
                    job::forget(spool, &job_id)?;
                    self.answer(())?;
                }
            }
        }
    }

    fn answer(&mut self, value: impl Serialize) -> Result<(), SpoolError> {
        self.channel.send(&Answer::Ok(value))
    }

    fn sync(
        &mut self,
        spool: &Spool,
        name: &str,
        about: About,
        manifest: Manifest,
    ) -> Result<(), SpoolError> {
        let donors = snapshot::find_donors(spool, Shelf::Snapshots, &about);
        let (mut draft, missing) =
            Draft::begin(spool, Shelf::Snapshots, name, about, manifest, donors)?;
        self.answer(&missing)?;
        for index in missing {
            let file = draft.make_file(index, |file, path, item| {
                if self.channel.receive_content(file, path)? != item.stamp.bytes {
                    return Err(SpoolError::Garbled("a file of the wrong length"));
                }
                Ok(())
            })?;
            draft.note_made(index, file);
        }
        self.channel.receive::<()>()?;
        let (snapshot, _) = self.held.insert(draft.finish(Vec::new())?);
        let readiness = snapshot.readiness();
        self.answer(readiness)
    }

    fn release(&mut self) -> Result<(), SpoolError> {
        let Some((held, manifest)) = self.held.take() else {
            return Err(SpoolError::Garbled("a release without a snapshot"));
        };
        let leftovers = snapshot::leftovers(&held, &manifest)?;
        held.release();
        // The lock is gone before the caller hears of it, so that its next job finds the files free.
        drop(held);
        self.answer(leftovers)
    }

    fn deliver(&mut self, spool: &Spool, name: &str, paths: &[TreePath]) -> Result<(), SpoolError> {
        let snapshot = Snapshot::hold(&spool.path_of(Shelf::Snapshots, name)?)?;
        let (results, mut problems) = snapshot::results_at(&snapshot, paths)?;
        let mut sent = Vec::new();
        for result in results {
            match self.send_result(&result) {
                Ok(()) => sent.push(result),
                Err(error @ SpoolError::File { .. }) => problems.push(error),
                Err(error) => return Err(error),
            }
        }
        for problem in problems {
            let delivery = Delivery::Problem(problem.to_string());
            self.channel.queue(&Answer::Ok(delivery))?;
        }
        self.answer(Delivery::End)?;

        let unstored: HashSet<usize> = self.channel.receive()?;
        let stored = sent
            .into_iter()
            .enumerate()
            .filter(|(number, _)| !unstored.contains(number));
        snapshot::mark_fetched(&snapshot, stored.map(|(_, result)| result).collect());
        drop(snapshot);
        self.answer(())
    }

    /// If this fails with an error of a file, nothing has been sent.
    fn send_result(&mut self, result: &ResultFile) -> Result<(), SpoolError> {
        let path = &result.whole_path;
        let delivery = |content| {
            Answer::Ok(Delivery::Result {
                area: result.area.clone(),
                path: result.path.clone(),
                content,
            })
        };
        if result.is_link {
            let target = fs::read_link(path).at(path)?.into_os_string().into_vec();
            return self.channel.queue(&delivery(Content::Link(target.into())));
        }

        let file = File::open(path).at(path)?;
        let stamp = Stamp::of(&file.metadata().at(path)?);
        self.channel.queue(&delivery(Content::File(stamp)))?;
        // A file of a job that still runs is sent up to where it was.
        let content = file.take(stamp.bytes);
        let read = self.channel.queue_content(content)?.at(path);
        self.channel
            .queue(&read.err().map(|error| error.to_string()))
    }
}
