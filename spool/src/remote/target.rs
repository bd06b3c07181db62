//! Stores fetched results on this machine.
//!
//! No link below the target's directory is ever followed, whether a node has sent it or it was
//! there before. So nothing is written outside that directory.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile, TempPath};

use crate::base::{AtPath, SpoolError, TreePath, is_plain_name};
use crate::snapshot::{SLOT_PREFIX, TASK_PREFIX};
use crate::tree::{Stamp, copy_and_hash};

const DRAFT_PREFIX: &str = ".rollcall-draft-";
/// How many versions of one result are kept beside a file that differs.
const MAX_VERSIONS: u32 = 1000;

/// Where the results of one snapshot go.
pub struct Target {
    root: PathBuf,
    job_id: String,
    /// The name of the node, if each node's and each task's results get a folder of their own.
    node_folder: Option<String>,
    overwrites: bool,
    /// The directories that have been found to be no links.
    checked: HashSet<PathBuf>,
}

/// A result that was stored under another name, since a file that differs has its own.
#[derive(Debug, PartialEq)]
pub struct Conflict {
    pub path: PathBuf,
    pub stored_as: PathBuf,
}

pub(super) struct Stored {
    pub(super) bytes: u64,
    pub(super) conflict: Option<Conflict>,
}

/// The place of one result, in a directory that exists.
pub(super) struct Place {
    path: PathBuf,
    job_id: String,
    overwrites: bool,
}

impl Target {
    /// The folder that has a folder for each job whose results are kept apart.
    const FOLDER: &str = "rollcall-results";

    /// Where the results of a job go if they are kept apart, below the target's directory.
    pub fn folder_of_job(job_id: &str) -> PathBuf {
        Path::new(Self::FOLDER).join(job_id)
    }

    /// Puts each result where it was in the job's directory, below `root`.
    pub fn in_place(root: &Path, job_id: &str) -> Self {
        Self {
            root: root.into(),
            job_id: job_id.into(),
            node_folder: None,
            overwrites: false,
            checked: HashSet::new(),
        }
    }

    /// Puts the results into a folder for the node, or for their task.
    pub fn apart(root: &Path, job_id: &str, node: &str) -> Self {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let name = node.trim_start_matches('.').replace(|c| !is_plain(c), "_");
        Self {
            node_folder: Some(if name.is_empty() { "_".into() } else { name }),
            ..Self::in_place(root, job_id)
        }
    }

    /// Whether a result replaces a file that differs. By default it is stored beside that.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Makes the directories for a result. The inner error concerns this result alone.
    pub(super) fn prepare(
        &mut self,
        area: &str,
        path: &TreePath,
    ) -> Result<Result<Place, SpoolError>, SpoolError> {
        if !is_plain_name(area) || *path == TreePath::default() {
            return Err(SpoolError::Garbled("a path that makes no sense"));
        }
        let inside = self.folder_of(area).join(path.as_path());
        Ok(self.make_parents(&inside).map(|()| Place {
            path: self.root.join(inside),
            job_id: self.job_id.clone(),
            overwrites: self.overwrites,
        }))
    }

    fn folder_of(&self, area: &str) -> PathBuf {
        let Some(node) = &self.node_folder else {
            return PathBuf::new();
        };
        let of_job = Self::folder_of_job(&self.job_id);
        if area.starts_with(TASK_PREFIX) {
            of_job.join(area)
        } else if area.starts_with(SLOT_PREFIX) {
            of_job.join(format!("{node}-{area}"))
        } else {
            of_job.join(node)
        }
    }

    fn make_parents(&mut self, inside: &Path) -> Result<(), SpoolError> {
        let mut directory = self.root.clone();
        for name in inside.parent().unwrap_or(Path::new("")) {
            directory.push(name);
            if self.checked.contains(&directory) {
                continue;
            }
            match fs::create_dir(&directory) {
                // With this, neither git nor the next job's copy takes the results along.
                Ok(())
                    if self.node_folder.is_some() && directory == self.root.join(Self::FOLDER) =>
                {
                    fs::write(directory.join(".gitignore"), "*\n").at(&directory)?;
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    if !directory.symlink_metadata().at(&directory)?.is_dir() {
                        let cause = "it is a link or a file here, so nothing is written below it";
                        return Err(io::Error::other(cause)).at(&directory);
                    }
                }
                other => other.at(&directory)?,
            }
            self.checked.insert(directory.clone());
        }
        Ok(())
    }

    /// Waits until all results are on the disk.
    pub(super) fn write_to_disk(&self) -> Result<(), SpoolError> {
        let root = File::open(&self.root).at(&self.root)?;
        rustix::fs::syncfs(root)
            .map_err(io::Error::from)
            .at(&self.root)
    }
}

impl Place {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A file beside the place, which is removed unless it is stored.
    pub(super) fn draft(&self) -> Result<NamedTempFile, SpoolError> {
        let draft = Builder::new()
            .prefix(DRAFT_PREFIX)
            .make_in(self.directory(), |name| File::create_new(name));
        draft.at(&self.path)
    }

    pub(super) fn store_file(
        &self,
        draft: NamedTempFile,
        stamp: Stamp,
    ) -> Result<Stored, SpoolError> {
        stamp.apply_to(draft.as_file()).at(&self.path)?;
        let bytes = draft.as_file().metadata().at(&self.path)?.len();
        let conflict = self.store(draft.into_temp_path()).at(&self.path)?;
        Ok(Stored { bytes, conflict })
    }

    pub(super) fn store_link(&self, target: &[u8]) -> Result<Stored, SpoolError> {
        let make = |name: &Path| std::os::unix::fs::symlink(OsStr::from_bytes(target), name);
        let draft = Builder::new()
            .prefix(DRAFT_PREFIX)
            .make_in(self.directory(), make);
        let conflict = self
            .store(draft.at(&self.path)?.into_temp_path())
            .at(&self.path)?;
        Ok(Stored { bytes: 0, conflict })
    }

    /// Gives `draft` the first of the result's names that is free, or that has the same content.
    fn store(&self, mut draft: TempPath) -> io::Result<Option<Conflict>> {
        if self.overwrites && !self.path.is_dir() && !have_same_content(&draft, &self.path) {
            draft.persist(&self.path)?;
            return Ok(None);
        }
        for version in 0..=MAX_VERSIONS {
            let name = self.name_of(version);
            match draft.persist_noclobber(&name) {
                Ok(()) => {}
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                    return Err(failure.error);
                }
                Err(failure) if have_same_content(&failure.path, &name) => {}
                Err(failure) => {
                    draft = failure.path;
                    continue;
                }
            }
            return Ok((version > 0).then(|| Conflict {
                path: self.path.clone(),
                stored_as: name,
            }));
        }
        Err(io::Error::other("too many other versions of it are here"))
    }

    /// The names are, for example, `model.pt`, `model.pt.3f9c2a41be` and `model.pt.3f9c2a41be.2`.
    fn name_of(&self, version: u32) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        match version {
            0 => {}
            1 => name.push(format!(".{}", self.job_id)),
            _ => name.push(format!(".{}.{version}", self.job_id)),
        }
        name.into()
    }
}

/// Whether the two are files with the same bytes, or links to the same path.
fn have_same_content(one: &Path, other: &Path) -> bool {
    let compare = || {
        let of_one = one.symlink_metadata()?;
        let of_other = other.symlink_metadata()?;
        if of_one.is_symlink() && of_other.is_symlink() {
            return Ok(fs::read_link(one)? == fs::read_link(other)?);
        }
        if !of_one.is_file() || !of_other.is_file() || of_one.len() != of_other.len() {
            return Ok(false);
        }
        let hash = |path| copy_and_hash(File::open(path)?, io::sink());
        io::Result::Ok(hash(one)? == hash(other)?)
    };
    compare().unwrap_or(false)
}
