//! Fetches the results of a job's snapshots, and sums up how that went.

use std::collections::HashSet;
use std::path::PathBuf;

use rollcall_spool::{About, Conflict, Fetched, Target, TreePath};

use super::node_link::{LinkError, SpoolLink, TREE_TIMEOUT};

/// Which results are fetched, and where they go.
#[derive(Debug, Clone)]
pub struct Destination {
    /// The directory that stands for the job's.
    pub root: PathBuf,
    pub paths: Vec<TreePath>,
    /// Whether a result replaces a file that differs.
    pub overwrites: bool,
}

/// What a fetch from all of a job's snapshots has brought.
#[derive(Debug, Default)]
pub struct FetchReport {
    pub files: u64,
    pub bytes: u64,
    /// The folder inside the destination that has a folder for each node or task. It is `None` if
    /// the results are where they were in the job's directory.
    pub folder: Option<PathBuf>,
    pub conflicts: Vec<Conflict>,
    /// Why some results have not come, each with the name of its node.
    pub problems: Vec<(String, String)>,
    fruitful_paths: HashSet<TreePath>,
}

impl FetchReport {
    /// The report of a job with these snapshots, before any is fetched from.
    pub(crate) fn new(snapshots: &[&About]) -> Self {
        let folder = match snapshots {
            [only] if only.is_alone => None,
            _ => snapshots
                .first()
                .map(|about| Target::folder_of_job(&about.job_id)),
        };
        Self {
            folder,
            ..Self::default()
        }
    }

    /// Whether all results are on this machine, under their own names.
    pub fn is_whole(&self) -> bool {
        self.conflicts.is_empty() && self.problems.is_empty()
    }

    /// Those of `paths` at which no node had a result.
    pub fn fruitless<'a>(&self, paths: &'a [TreePath]) -> Vec<&'a TreePath> {
        let is_fruitless = |path: &&TreePath| !self.fruitful_paths.contains(path);
        paths.iter().filter(is_fruitless).collect()
    }

    pub(crate) fn add(&mut self, node: &str, outcome: Result<Fetched, LinkError>) {
        let problems = match outcome {
            Ok(fetched) => {
                self.files += fetched.files;
                self.bytes += fetched.bytes;
                self.conflicts.extend(fetched.conflicts);
                self.fruitful_paths.extend(fetched.fruitful_paths);
                fetched.problems
            }
            Err(error) => vec![error.reason],
        };
        let of_node = problems.into_iter().map(|reason| (node.into(), reason));
        self.problems.extend(of_node);
    }
}

impl Destination {
    /// Fetches from the snapshot `name`, into a folder of its own if `keeps_apart`.
    pub(crate) async fn fetch(
        &self,
        link: &mut SpoolLink,
        name: &str,
        about: &About,
        keeps_apart: bool,
    ) -> Result<Fetched, LinkError> {
        let target = if keeps_apart {
            Target::apart(&self.root, &about.job_id, &about.node)
        } else {
            Target::in_place(&self.root, &about.job_id)
        };
        let target = target.overwrite(self.overwrites);
        let name = name.to_owned();
        let paths = self.paths.clone();
        link.call(TREE_TIMEOUT, move |spool| {
            spool.fetch(&name, &paths, target)
        })
        .await
    }
}
