//! The mounted file systems and the scratch directories: their free space, and whether they
//! respond.

mod probe;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use rollcall_schemas::Section;
use rollcall_schemas::model::{Mount, Mounts, Scratch, Unavailable, UnavailableCode};
use rustix::io::Errno;

use self::probe::{ProbeOutcome, Prober};
use super::mountinfo::{self, MountEntry};
use crate::config::Settings;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

/// The file system types that hold no files of users. Asking `autofs` for its size would also mount
/// what lies behind it.
const PSEUDO_FILE_SYSTEMS: &[&str] = &[
    "autofs",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "cpuset",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fuse.gvfsd-fuse",
    "fuse.lxcfs",
    "fuse.portal",
    "fusectl",
    "hugetlbfs",
    "mqueue",
    "nfsd",
    "nsfs",
    "proc",
    "pstore",
    "resctrl",
    "rootfs",
    "rpc_pipefs",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];
/// The directories below which no mount is storage. Those in /run/user would also tell who is
/// logged in.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/proc", "/sys", "/run/user", "/run/credentials"];
/// The scratch directories, unless the config names others.
const DEFAULT_SCRATCH: [&str; 2] = ["/scratch", "/tmp"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Storage {
    pub(crate) mounts: Mounts,
    /// The space in each scratch directory, or why it is unknown.
    pub(crate) scratch: Vec<Result<Scratch, Unavailable>>,
}

#[derive(Default)]
pub(crate) struct Reader {
    prober: Prober,
    /// The mounts that did not respond at the last read, so that only changes are logged.
    unresponsive: HashSet<String>,
}

/// The node's mounts, as well as the daemon can know them.
struct MountTable {
    entries: Vec<MountEntry>,
    /// False if a mount may be read-only to the daemon alone.
    knows_read_only: bool,
}

struct ScratchDirectory<'a> {
    /// The path that is reported.
    name: &'a str,
    /// The path that is probed.
    path: PathBuf,
    /// Whether the config names it. A default directory that a node lacks is no fault.
    must_exist: bool,
}

impl Source for Reader {
    type Value = Storage;
    const NAME: &'static str = "mounts";
    const NEEDED_BY: Needs = &[(&[Section::Mounts, Section::Availability], max_age::SLOW)];

    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        storage: &mut Storage,
    ) -> Result<(), ReadError> {
        let settings = &request.settings;
        let table = read_mount_table(files)?;
        let entries = visible_storage(table.entries);
        let scratch = scratch_directories(settings);

        let mount_paths = entries
            .iter()
            .map(|entry| under_root(&settings.root, &entry.path));
        let scratch_paths = scratch.iter().map(|directory| directory.path.clone());
        let paths: Vec<PathBuf> = mount_paths.chain(scratch_paths).collect();
        let outcomes = self.prober.probe(&paths);
        let (mount_outcomes, scratch_outcomes) = outcomes.split_at(entries.len());

        storage.mounts.mounts.clear();
        for (entry, &outcome) in entries.iter().zip(mount_outcomes) {
            let mut mount = describe_mount(entry, outcome, files.is_live());
            if !table.knows_read_only {
                mount.read_only = None;
            }
            storage.mounts.mounts.push(mount);
        }

        storage.scratch.clear();
        for (directory, &outcome) in scratch.iter().zip(scratch_outcomes) {
            if directory.must_exist || outcome != ProbeOutcome::Failed(Errno::NOENT) {
                storage
                    .scratch
                    .push(describe_scratch(directory.name, outcome));
            }
        }

        self.log_changes(&storage.mounts.mounts);
        Ok(())
    }
}

impl Reader {
    /// Logs each mount that has stopped responding, or responds again.
    fn log_changes(&mut self, mounts: &[Mount]) {
        let unresponsive: HashSet<String> = mounts
            .iter()
            .filter(|mount| mount.responds == Some(false))
            .filter_map(|mount| mount.path.clone())
            .collect();
        for path in unresponsive.difference(&self.unresponsive) {
            tracing::warn!("the mount {path:?} does not respond");
        }
        for path in self.unresponsive.difference(&unresponsive) {
            tracing::info!("the mount {path:?} no longer hangs");
        }
        self.unresponsive = unresponsive;
    }
}

/// In systemd's sandbox the daemon has more mounts than the node, and most are read-only to it
/// alone. There, the table of process 1 describes the node, if the daemon may read it.
fn read_mount_table(files: &mut Files) -> Result<MountTable, ReadError> {
    let is_sandboxed = files.is_live() && std::env::var_os("ROLLCALL_SANDBOXED").is_some();
    if is_sandboxed && let Some(entries) = mountinfo::read_of_init(files) {
        return Ok(MountTable {
            entries,
            knows_read_only: true,
        });
    }
    Ok(MountTable {
        entries: mountinfo::read(files)?,
        knows_read_only: !is_sandboxed,
    })
}

/// The mounts that hold users' files. Of several mounts on one path, only the last can be seen.
fn visible_storage(entries: Vec<MountEntry>) -> Vec<MountEntry> {
    let mut seen_paths = HashSet::new();
    let mut visible = Vec::new();
    for entry in entries.into_iter().rev() {
        let is_topmost = seen_paths.insert(entry.path.clone());
        if is_topmost && is_storage(&entry) {
            visible.push(entry);
        }
    }
    visible.reverse();
    visible
}

fn is_storage(entry: &MountEntry) -> bool {
    !PSEUDO_FILE_SYSTEMS.contains(&entry.fstype.as_str())
        && !SYSTEM_DIRECTORIES
            .iter()
            .any(|directory| entry.path.starts_with(directory))
}

/// The scratch directories. A path from the config is used as it stands, whatever the root.
fn scratch_directories(settings: &Settings) -> Vec<ScratchDirectory<'_>> {
    let mut directories = Vec::new();
    if let Some(configured) = &settings.scratch {
        for name in configured {
            directories.push(ScratchDirectory {
                name,
                path: name.into(),
                must_exist: true,
            });
        }
    } else {
        for name in DEFAULT_SCRATCH {
            directories.push(ScratchDirectory {
                name,
                path: under_root(&settings.root, Path::new(name)),
                must_exist: false,
            });
        }
    }
    directories
}

fn under_root(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Why a probe gave no sizes, if it gave none.
fn failure_reason(outcome: ProbeOutcome) -> Option<String> {
    match outcome {
        ProbeOutcome::Measured(_) => None,
        ProbeOutcome::Failed(errno) => Some(io::Error::from(errno).to_string()),
        ProbeOutcome::Hung(_) => Some("hung: it has not answered".into()),
        ProbeOutcome::NotAsked => Some("not asked yet".into()),
    }
}

fn describe_mount(entry: &MountEntry, outcome: ProbeOutcome, is_live: bool) -> Mount {
    Mount::with(|mount| {
        mount.path = Some(entry.path.to_string_lossy().into_owned());
        mount.fstype = Some(entry.fstype.clone());
        mount.read_only = Some(entry.has_option("ro"));
        mount.reason = failure_reason(outcome);
        match outcome {
            // In a copy of another machine's files, the directory is on a disk of this machine.
            ProbeOutcome::Measured(space) if !is_live && entry.device != Some(space.device) => {
                mount.reason = Some("it is not mounted under the root".into());
            }
            ProbeOutcome::Measured(space) => {
                mount.responds = Some(true);
                mount.total_bytes = Some(space.total_bytes);
                mount.free_bytes = Some(space.free_bytes);
                mount.free_files = space.free_files;
            }
            // These errors say that the daemon may not look, and nothing about the file system.
            ProbeOutcome::Failed(Errno::ACCESS | Errno::PERM | Errno::NOENT | Errno::NOTDIR) => {}
            ProbeOutcome::Failed(_) => mount.responds = Some(false),
            ProbeOutcome::Hung(waited) => {
                mount.responds = Some(false);
                mount.waiting_s = Some(waited.as_millis() as f64 / 1000.0);
            }
            ProbeOutcome::NotAsked => {}
        }
    })
}

fn describe_scratch(path: &str, outcome: ProbeOutcome) -> Result<Scratch, Unavailable> {
    let code = match outcome {
        ProbeOutcome::Measured(space) => {
            return Ok(Scratch::with(|scratch| {
                scratch.path = Some(path.into());
                scratch.total_bytes = Some(space.total_bytes);
                scratch.free_bytes = Some(space.free_bytes);
            }));
        }
        ProbeOutcome::Failed(_) => UnavailableCode::Failed,
        ProbeOutcome::Hung(_) => UnavailableCode::Timeout,
        ProbeOutcome::NotAsked => UnavailableCode::Pending,
    };
    let reason = failure_reason(outcome).unwrap_or_default();
    Err(Unavailable::new(
        "scratch",
        code,
        format!("{path}: {reason}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn storage_is_listed_and_a_copy_of_a_machine_borrows_no_sizes() {
        let table = r"1 0 8:1 / / rw - ext4 a rw
2 1 0:2 / /proc rw - proc b rw
3 1 0:3 / /net rw - autofs c rw
4 1 0:4 / /my\040data rw - xfs d rw
5 1 0:5 / /my\040data ro - nfs4 e rw
";
        let tree = Tree::new(&[("proc/self/mountinfo", table)]);
        let mounts = tree.read::<Reader>().unwrap().mounts.mounts;
        let [root, data] = &mounts[..] else {
            panic!("{mounts:?}")
        };

        assert_eq!(root.path.as_deref(), Some("/"));
        assert_eq!(root.fstype.as_deref(), Some("ext4"));
        assert_eq!(root.read_only, Some(false));
        assert_eq!(root.total_bytes, None);

        assert_eq!(data.path.as_deref(), Some("/my data"));
        assert_eq!(data.fstype.as_deref(), Some("nfs4"));
        assert_eq!(data.read_only, Some(true));
        assert_eq!(data.total_bytes, None);
    }

    #[test]
    fn a_scratch_directory_that_was_named_must_exist() {
        let tree = Tree::new(&[("proc/self/mountinfo", "")]);
        let named = vec![tree.root().display().to_string(), "/no/such/place".into()];
        let settings = Settings {
            scratch: Some(named),
            ..tree.settings()
        };
        let storage = tree.read_with(&mut Reader::default(), settings).unwrap();

        let present = storage.scratch[0].clone().unwrap();
        assert!(present.total_bytes > Some(0));
        let reason = storage.scratch[1].clone().unwrap_err().reason.unwrap();
        assert!(reason.starts_with("/no/such/place: No such file"));

        let defaults = tree.read::<Reader>().unwrap().scratch;
        assert_eq!(defaults, []);
    }
}
