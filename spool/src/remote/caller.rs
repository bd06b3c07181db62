//! The caller's end of the conversation. It trusts nothing that the node sends.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;

use rollcall_support::text::excerpt;
use serde::de::DeserializeOwned;

use super::channel::Channel;
use super::protocol::{Answer, Content, Delivery, Inventory, Request};
use super::target::{Conflict, Stored, Target};
use crate::base::{AtPath, SpoolError, TreePath, is_plain_name};
use crate::job::{JobState, LogPiece};
use crate::snapshot::{About, FrozenTree, Leftovers, Readiness};
use crate::tree::Manifest;

/// The most results and problems that one fetch takes from a node.
const MAX_DELIVERIES: usize = 1_000_000;

/// The spool of one node. After an error, it takes no more requests.
pub struct NodeSpool {
    channel: Channel,
}

/// What a fetch from one snapshot has brought.
#[derive(Debug, Default)]
pub struct Fetched {
    /// The results that are now on this machine, the conflicts included.
    pub files: u64,
    pub bytes: u64,
    /// Those of the paths that were asked for at which there was a result.
    pub fruitful_paths: HashSet<TreePath>,
    pub conflicts: Vec<Conflict>,
    /// Why some results have not come.
    pub problems: Vec<String>,
}

impl NodeSpool {
    pub fn new(channel: Channel) -> Self {
        Self { channel }
    }

    /// Has the node build the snapshot `name`, and sends it the files that it lacks. Without a tree,
    /// the snapshot is empty. `announce` is told the number and the size of those files beforehand.
    pub fn sync(
        &mut self,
        name: &str,
        about: About,
        tree: Option<&FrozenTree>,
        announce: impl FnOnce(u64, u64),
    ) -> Result<Readiness, SpoolError> {
        let empty = Manifest::default();
        let manifest = tree.map_or(&empty, |tree| &tree.manifest);
        let missing: Vec<usize> = self.ask(&Request::Sync {
            name: name.into(),
            about,
            manifest: Cow::Borrowed(manifest),
        })?;
        let files: Option<Vec<_>> = missing
            .iter()
            .map(|index| manifest.file_at(*index))
            .collect();
        let Some(files) = files.filter(|_| missing.is_sorted_by(|one, next| one < next)) else {
            return Err(SpoolError::Garbled(
                "a request for a file that is not the job's",
            ));
        };
        announce(
            files.len() as u64,
            files.iter().map(|(_, file)| file.stamp.bytes).sum(),
        );

        let mut send_files = || {
            if let Some(tree) = tree {
                for (path, item) in &files {
                    let (file, path) = tree.open(path, item)?;
                    self.channel.queue_content(file)?.at(&path)?;
                }
            }
            self.channel.send(&())
        };
        let sent = send_files();
        self.answer_after(sent)
    }

    /// Tells the node that the job of the snapshot that [`NodeSpool::sync`] has built is over.
    pub fn release(&mut self) -> Result<Leftovers, SpoolError> {
        self.ask(&Request::Release)
    }

    /// Stores the snapshot's results at `paths` in `target`. The node hears that they are safe only
    /// once they are on the disk.
    pub fn fetch(
        &mut self,
        snapshot: &str,
        paths: &[TreePath],
        mut target: Target,
    ) -> Result<Fetched, SpoolError> {
        self.channel.send(&Request::Fetch {
            snapshot: snapshot.into(),
            paths: paths.into(),
        })?;
        let mut fetched = Fetched::default();
        let mut unstored = HashSet::new();
        for number in 0.. {
            if number > MAX_DELIVERIES {
                return Err(SpoolError::Garbled("more than a million files"));
            }
            // All problems come after the last result.
            let (area, path, content) = match self.answer()? {
                Delivery::Result {
                    area,
                    path,
                    content,
                } => (area, path, content),
                Delivery::Problem(reason) => {
                    fetched.problems.push(excerpt(&reason, 300));
                    continue;
                }
                Delivery::End => break,
            };
            if !path.is_within_any(paths) {
                return Err(SpoolError::Garbled("a file that was not asked for"));
            }
            let asked = paths
                .iter()
                .filter(|asked| path.is_within_any(std::slice::from_ref(asked)));
            fetched.fruitful_paths.extend(asked.cloned());

            match self.store(&mut target, &area, &path, content)? {
                Ok(Stored { bytes, conflict }) => {
                    fetched.files += 1;
                    fetched.bytes += bytes;
                    fetched.conflicts.extend(conflict);
                }
                Err(problem) => {
                    unstored.insert(number);
                    fetched.problems.push(problem);
                }
            }
        }
        target.write_to_disk()?;
        self.channel.send(&unstored)?;
        self.answer::<()>()?;
        Ok(fetched)
    }

    /// The inner error says why this one result is not stored. The fetch goes on after it.
    fn store(
        &mut self,
        target: &mut Target,
        area: &str,
        path: &TreePath,
        content: Content,
    ) -> Result<Result<Stored, String>, SpoolError> {
        let place = target.prepare(area, path)?;
        let stamp = match content {
            Content::File(stamp) => stamp,
            Content::Link(link) => {
                let stored = place.and_then(|place| place.store_link(&link));
                return Ok(stored.map_err(|error| error.to_string()));
            }
        };

        let draft = place.and_then(|place| Ok((place.draft()?, place)));
        match &draft {
            Ok((draft, place)) => self
                .channel
                .receive_content(draft.as_file(), place.path())?,
            Err(_) => self.channel.receive_content(io::sink(), path.as_path())?,
        };
        if let Some(reason) = self.channel.receive::<Option<String>>()? {
            return Ok(Err(excerpt(&reason, 300)));
        }
        let stored = draft.and_then(|(draft, place)| place.store_file(draft, stamp));
        Ok(stored.map_err(|error| error.to_string()))
    }

    pub fn list(&mut self, counts_leftovers: bool) -> Result<Inventory, SpoolError> {
        let inventory: Inventory = self.ask(&Request::List { counts_leftovers })?;
        // An id becomes a part of paths and of commands.
        let of_jobs = inventory.jobs.iter().map(|job| &job.record.id);
        let of_snapshots = inventory.snapshots.iter().map(|it| &it.about.job_id);
        if !of_jobs.chain(of_snapshots).all(|id| is_plain_name(id)) {
            return Err(SpoolError::Garbled("an id that is no job's"));
        }
        Ok(inventory)
    }

    /// The state of a job, and what its log had at `position` after that. It is `None` if the job is
    /// not there any more.
    pub fn read_log(
        &mut self,
        key: &str,
        position: u64,
    ) -> Result<Option<(JobState, LogPiece)>, SpoolError> {
        let key = key.into();
        self.ask(&Request::ReadLog { key, position })
    }

    /// Tells a job's keeper to stop the job. It does not wait for that.
    pub fn stop(&mut self, key: &str) -> Result<(), SpoolError> {
        self.ask(&Request::Stop { key: key.into() })
    }

    /// Removes the record, the log and the results of a job that is over.
    pub fn forget(&mut self, job_id: &str) -> Result<(), SpoolError> {
        let job_id = job_id.into();
        self.ask(&Request::Forget { job_id })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<'_>) -> Result<T, SpoolError> {
        let sent = self.channel.send(request);
        self.answer_after(sent)
    }

    /// A node that has stopped reading has said why, so its answer is read all the same.
    fn answer_after<T: DeserializeOwned>(
        &mut self,
        sent: Result<(), SpoolError>,
    ) -> Result<T, SpoolError> {
        match sent {
            Err(SpoolError::Link(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
            other => other?,
        }
        self.answer()
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T, SpoolError> {
        self.channel
            .receive::<Answer<T>>()?
            .map_err(SpoolError::OnNode)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::net::UnixStream;
    use std::path::Path;

    use serde_bytes::ByteBuf;

    use super::*;
    use crate::tree::Stamp;

    /// An area, a path, and a link's target or else nothing for a file.
    type Sent<'a> = (&'a str, &'a str, Option<&'a Path>);

    /// Fetches `out` into `root` from a node that sends these results, whatever they are.
    fn fetch(root: &Path, results: &[Sent<'_>]) -> Result<Fetched, SpoolError> {
        let (ours, nodes) = UnixStream::pair().unwrap();
        let mut node = Channel::new(nodes).unwrap();
        for (area, path, link) in results {
            let stamp = Stamp {
                bytes: 1,
                mode: 0o6777,
                modified: std::time::Duration::MAX,
            };
            let content = match link {
                Some(target) => Content::Link(ByteBuf::from(target.to_str().unwrap())),
                None => Content::File(stamp),
            };
            // This has the form of `Delivery::Result`, which takes no wrong path.
            node.queue(&Answer::Ok((0_u32, area, ByteBuf::from(*path), content)))
                .unwrap();
            if link.is_none() {
                node.queue_content(&b"x"[..]).unwrap().unwrap();
                node.queue(&None::<String>).unwrap();
            }
        }
        node.queue(&Answer::Ok(Delivery::End)).unwrap();
        node.send(&Answer::Ok(())).unwrap();

        let target = Target::apart(root, "id", "../..").overwrite(true);
        let asked = [TreePath::new("out".as_ref()).unwrap()];
        NodeSpool::new(Channel::new(ours).unwrap()).fetch("id", &asked, target)
    }

    #[test]
    fn whatever_a_node_sends_nothing_is_written_outside_the_target() {
        let outer = tempfile::tempdir().unwrap();
        let (root, victim) = (outer.path().join("root"), outer.path().join("victim"));
        fs::create_dir(&root).unwrap();
        fs::write(&victim, "mine").unwrap();

        for (area, path) in [
            ("tree", "out/../../../../../victim"),
            ("tree", victim.to_str().unwrap()),
            ("tree", "unasked"),
            ("task-1/../../../..", "out"),
        ] {
            let outcome = fetch(&root, &[(area, path, None)]);
            assert!(matches!(outcome, Err(SpoolError::Garbled(_))), "{path}");
        }
        let through_links = [
            ("tree", "out/up", Some(outer.path())),
            ("tree", "out/up/victim", None),
            ("tree", "out/file", Some(&*victim)),
            ("tree", "out/file", None),
        ];
        let fetched = fetch(&root, &through_links).unwrap();
        assert_eq!((fetched.files, fetched.problems.len()), (3, 1));

        assert_eq!(fs::read_to_string(&victim).unwrap(), "mine");
        assert_eq!(fs::read_dir(&outer).unwrap().count(), 2);
        let file = root.join("rollcall-results/id/_../out/file");
        let mode = std::os::unix::fs::MetadataExt::mode(&file.symlink_metadata().unwrap());
        assert_eq!(mode, 0o100_777);
    }
}
