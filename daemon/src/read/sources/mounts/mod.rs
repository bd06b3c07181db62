//! The mounted file systems and the scratch directories: their free space, and whether they respond.

mod probe;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rollcall_schemas::Section;
use rollcall_schemas::model::{Mount, Mounts, Scratch, Unavailable, UnavailableCode};
use rustix::io::Errno;

use self::probe::{Outcome, Prober};
use super::mountinfo::{self, MountEntry};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

/// These hold no files of users. Asking `autofs` for its size would mount what lies behind it.
const NOT_STORAGE: &str = "autofs binfmt_misc bpf cgroup cgroup2 configfs cpuset debugfs devpts devtmpfs efivarfs \
    fuse.gvfsd-fuse fuse.lxcfs fuse.portal fusectl hugetlbfs mqueue nfsd nsfs proc pstore resctrl rootfs rpc_pipefs \
    securityfs selinuxfs sysfs tracefs";
/// Nor do these; and /run/user would tell who is logged in.
const NOT_STORAGE_BELOW: [&str; 4] = ["/proc", "/sys", "/run/user", "/run/credentials"];
const DEFAULT_SCRATCH: [&str; 2] = ["/scratch", "/tmp"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Storage {
    pub(crate) mounts: Mounts,
    pub(crate) scratch: Vec<Result<Scratch, Unavailable>>,
}

#[derive(Default)]
pub(crate) struct Reader {
    prober: Prober,
    hung: HashSet<String>,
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
        let outside = mountinfo::is_sandboxed(files).then(|| mountinfo::of_init(files));
        let is_blind = outside == Some(None);
        let entries = visible_storage(
            outside
                .flatten()
                .map_or_else(|| mountinfo::read(files), Ok)?,
        );
        let under_root = |path: &Path| {
            request
                .settings
                .root
                .join(path.strip_prefix("/").unwrap_or(path))
        };
        let scratch: Vec<(&str, PathBuf)> = match &request.settings.scratch {
            Some(paths) => paths
                .iter()
                .map(|path| (path.as_str(), path.into()))
                .collect(),
            None => DEFAULT_SCRATCH
                .map(|path| (path, under_root(path.as_ref())))
                .into(),
        };
        let paths = entries
            .iter()
            .map(|entry| under_root(&entry.path))
            .chain(scratch.iter().map(|(_, path)| path.clone()));
        let outcomes = self.prober.round(&paths.collect::<Vec<_>>());
        let (of_mounts, of_scratch) = outcomes.split_at(entries.len());

        storage.mounts.mounts = entries
            .iter()
            .zip(of_mounts)
            .map(|(entry, outcome)| mount(entry, *outcome, files.is_live()))
            .collect();
        storage
            .mounts
            .mounts
            .iter_mut()
            .filter(|_| is_blind)
            .for_each(|mount| mount.read_only = None);
        let is_wanted = |outcome: &Outcome| {
            request.settings.scratch.is_some() || *outcome != Outcome::Answered(Err(Errno::NOENT))
        };
        let found = scratch
            .iter()
            .zip(of_scratch)
            .filter(|(_, outcome)| is_wanted(outcome));
        storage.scratch = found
            .map(|((path, _), outcome)| scratch_space(path, *outcome))
            .collect();

        let hung: HashSet<_> = storage
            .mounts
            .mounts
            .iter()
            .filter(|m| m.responds == Some(false))
            .filter_map(|m| m.path.clone())
            .collect();
        hung.difference(&self.hung)
            .for_each(|path| tracing::warn!("the mount {path:?} does not respond"));
        self.hung
            .difference(&hung)
            .for_each(|path| tracing::info!("the mount {path:?} no longer hangs"));
        self.hung = hung;
        Ok(())
    }
}

/// Of several mounts on one path, only the last can be seen.
fn visible_storage(mut entries: Vec<MountEntry>) -> Vec<MountEntry> {
    let mut seen = HashSet::new();
    entries.reverse();
    entries.retain(|entry| {
        seen.insert(entry.path.clone())
            && !NOT_STORAGE.split(' ').any(|fstype| fstype == entry.fstype)
            && !NOT_STORAGE_BELOW
                .iter()
                .any(|directory| entry.path.starts_with(directory))
    });
    entries.reverse();
    entries
}

fn reason(outcome: Outcome) -> Option<String> {
    match outcome {
        Outcome::Answered(answer) => answer
            .err()
            .map(|errno| std::io::Error::from(errno).to_string()),
        Outcome::Hung(_) => Some("hung: it has not answered".into()),
        Outcome::NotAsked => Some("not asked yet".into()),
    }
}

fn mount(entry: &MountEntry, outcome: Outcome, is_live: bool) -> Mount {
    Mount::with(|mount| {
        mount.path = Some(entry.path.to_string_lossy().into_owned());
        mount.fstype = Some(entry.fstype.clone());
        mount.read_only = Some(entry.has_option("ro"));
        mount.reason = reason(outcome);
        match outcome {
            // In a copy of another machine's files, the directory is on a disk of this one.
            Outcome::Answered(Ok(space)) if !is_live && entry.device != Some(space.device) => {
                mount.reason = Some("it is not mounted under the root".into());
            }
            Outcome::Answered(Ok(space)) => {
                mount.responds = Some(true);
                (mount.total_bytes, mount.free_bytes) =
                    (Some(space.total_bytes), Some(space.free_bytes));
                mount.free_files = space.free_files;
            }
            // These say that we may not look, and nothing of the file system.
            Outcome::Answered(Err(Errno::ACCESS | Errno::PERM | Errno::NOENT | Errno::NOTDIR))
            | Outcome::NotAsked => {}
            Outcome::Answered(Err(_)) => mount.responds = Some(false),
            Outcome::Hung(waited) => {
                (mount.responds, mount.waiting_s) =
                    (Some(false), Some(waited.as_millis() as f64 / 1000.0))
            }
        }
    })
}

fn scratch_space(path: &str, outcome: Outcome) -> Result<Scratch, Unavailable> {
    let code = match outcome {
        Outcome::Answered(Ok(space)) => {
            return Ok(Scratch::with(|scratch| {
                (scratch.path, scratch.total_bytes, scratch.free_bytes) = (
                    Some(path.into()),
                    Some(space.total_bytes),
                    Some(space.free_bytes),
                );
            }));
        }
        Outcome::Answered(Err(_)) => UnavailableCode::Failed,
        Outcome::Hung(_) => UnavailableCode::Timeout,
        Outcome::NotAsked => UnavailableCode::Pending,
    };
    Err(Unavailable::new(
        "scratch",
        code,
        format!("{path}: {}", reason(outcome).unwrap_or_default()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn storage_is_listed_and_a_copy_of_a_machine_borrows_no_sizes() {
        let table = "1 0 8:1 / / rw - ext4 a rw\n2 1 0:2 / /proc rw - proc b rw\n3 1 0:3 / /net rw - autofs c rw\n\
                     4 1 0:4 / /my\\040data rw - xfs d rw\n5 1 0:5 / /my\\040data ro - nfs4 e rw\n";
        let mounts = Tree::new(&[("proc/self/mountinfo", table)])
            .read::<Reader>()
            .unwrap()
            .mounts
            .mounts;
        let summary = |m: &Mount| {
            (
                m.path.clone().unwrap(),
                m.fstype.clone().unwrap(),
                m.read_only.unwrap(),
                m.total_bytes,
            )
        };
        let expected = [
            ("/".into(), "ext4".into(), false, None),
            ("/my data".into(), "nfs4".into(), true, None),
        ];
        assert_eq!(mounts.iter().map(summary).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_scratch_directory_that_was_named_must_exist() {
        let tree = Tree::new(&[("proc/self/mountinfo", "")]);
        let named = [tree.root().display().to_string(), "/no/such/place".into()];
        let settings = crate::Settings {
            scratch: Some(named.into()),
            ..tree.settings()
        };
        let scratch = tree
            .read_with(&mut Reader::default(), settings)
            .unwrap()
            .scratch;
        assert!(scratch[0].as_ref().unwrap().total_bytes > Some(0));
        assert!(
            scratch[1]
                .clone()
                .unwrap_err()
                .reason
                .unwrap()
                .starts_with("/no/such/place: No such file")
        );
        assert_eq!(tree.read::<Reader>().unwrap().scratch, []);
    }
}
