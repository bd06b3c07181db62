//! Keeps a host's history in the state directory, which many hosts may share.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use rollcall_schemas::Section;

use super::history::{History, VERSION, unix_s};
use crate::config::Settings;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall";
const MAX_BYTES: u64 = 8 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// Why a history could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// No directory is named, and the user has no home.
    #[error("there is no state directory; name one with --state-dir")]
    NoDirectory,
    /// The system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// It is set aside when the next result is stored.
    #[error("{}: damaged: {}", .0.display(), .1)]
    Damaged(PathBuf, String),
    /// It is left as it is.
    #[error("{}: written by a later release, in version {} of the format", .0.display(), .1)]
    Later(PathBuf, u32),
}

/// The files of one host: the one to write first, and then any other that is read too.
pub(crate) struct Store(Vec<PathBuf>);

fn directories(settings: &Settings) -> Vec<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| !path.as_os_str().is_empty())
    };
    if let Some(named) = settings
        .state_dir
        .clone()
        .or_else(|| variable("ROLLCALL_STATE_DIR"))
    {
        return vec![named];
    }
    // What was measured here says nothing of another machine's files.
    if settings.root != Path::new("/") {
        return Vec::new();
    }
    let own = variable("XDG_STATE_HOME")
        .or_else(|| Some(variable("HOME")?.join(".local/state")))
        .map(|base| base.join("rollcall"));
    let may_write = rustix::process::geteuid().is_root()
        || rustix::fs::access(SYSTEM_DIRECTORY, rustix::fs::Access::WRITE_OK).is_ok();
    own.filter(|_| !may_write)
        .into_iter()
        .chain([SYSTEM_DIRECTORY.into()])
        .collect()
}

impl Settings {
    /// Where this user's results of benchmarks are written.
    #[doc(hidden)]
    pub fn state_directory(&self) -> Option<PathBuf> {
        directories(self).into_iter().next()
    }
}

/// A host's name is never a path.
fn file_name(host: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
    let name: String = host
        .iter()
        .take(70)
        .map(|byte| {
            if is_plain(byte) {
                char::from(*byte).into()
            } else {
                format!("%{byte:02x}")
            }
        })
        .collect();
    format!("benchmarks-{name}.json")
}

fn read(path: &Path) -> Result<History, StoreError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let mut bytes = Vec::new();
    match OpenOptions::new()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
    {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(History::default());
        }
        outcome => outcome.map_err(|cause| StoreError::Io(path.into(), cause))?,
    };
    let damaged = |error: serde_json::Error| {
        StoreError::Damaged(
            path.into(),
            format!("not a history from line {} on", error.line()),
        )
    };
    match serde_json::from_slice::<Versioned>(&bytes)
        .map_err(damaged)?
        .version
    {
        ..=VERSION => serde_json::from_slice(&bytes).map_err(damaged),
        later => Err(StoreError::Later(path.into(), later)),
    }
}

/// The kernel ends the lock with its holder. A file system without locks is used without.
fn lock(path: &Path) -> io::Result<File> {
    let open = |writes| {
        OpenOptions::new()
            .read(true)
            .write(writes)
            .create(writes)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(path)
    };
    let (file, start) = (
        open(true).or_else(|cause| open(false).map_err(|_| cause))?,
        Instant::now(),
    );
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if start.elapsed() > LOCK_PATIENCE {
            return Err(io::Error::other("another process holds its lock"));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(file)
}

/// Whatever happens on the way, `path` has the old content or the new.
fn replace(path: &Path, history: &History) -> io::Result<()> {
    let draft = path.with_extension("new");
    let _ = fs::remove_file(&draft);
    let written = File::create_new(&draft).and_then(|mut file| {
        file.write_all(&serde_json::to_vec_pretty(history)?)?;
        // The daemon must be able to read what root has stored.
        let _ = file.set_permissions(Permissions::from_mode(0o644));
        file.sync_all()
    });
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}

impl Store {
    pub(crate) fn of(settings: &Settings) -> Self {
        let name = file_name(rustix::system::uname().nodename().to_bytes());
        Self(
            directories(settings)
                .into_iter()
                .map(|directory| directory.join(&name))
                .collect(),
        )
    }

    /// Changes the history, and says where it lies.
    pub(crate) fn update(&self, change: impl FnOnce(&mut History)) -> Result<&Path, StoreError> {
        let path = self.0.first().ok_or(StoreError::NoDirectory)?;
        let failed = |cause| StoreError::Io(path.clone(), cause);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .map_err(failed)?;
        let _lock = lock(&path.with_extension("lock")).map_err(failed)?;
        let mut history = match read(path) {
            Err(StoreError::Damaged(..)) => {
                let aside =
                    path.with_extension(format!("json.damaged-{}", (unix_s() * 1000.0) as u64));
                fs::rename(path, &aside).map_err(failed)?;
                tracing::warn!("a damaged history is set aside as {}", aside.display());
                History::default()
            }
            history => history?,
        };
        change(&mut history);
        replace(path, &history).map_err(failed)?;
        Ok(path)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Stored {
    pub(crate) histories: Vec<History>,
    pub(crate) trouble: Option<String>,
}

/// Reads what is stored, since `rollcall bench` writes there too.
#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Stored;
    const NAME: &'static str = "benchmarks";
    const NEEDED_BY: Needs = &[
        (&[Section::Capability], max_age::SECOND),
        (&[Section::Status], max_age::SLOW),
    ];

    fn read(
        &mut self,
        _: &mut Files,
        request: &ReadRequest,
        stored: &mut Stored,
    ) -> Result<(), ReadError> {
        *stored = Stored::default();
        for (place, path) in Store::of(&request.settings).0.iter().enumerate() {
            match read(path) {
                Ok(history) => stored.histories.push(history),
                Err(StoreError::Io(..)) if place > 0 => {}
                Err(error) => stored.trouble = Some(error.to_string()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn a_damaged_file_is_set_aside_and_a_later_one_is_left_alone() {
        let tree = Tree::new(&[
            ("h.json", "{\"version\": 1, \"mach"),
            ("h.new", "left by a crash"),
        ]);
        let store = Store(vec![tree.root().join("h.json")]);
        assert_eq!(
            read(store.update(|_| {}).unwrap()).unwrap(),
            History::default()
        );
        let contents = || {
            fs::read_dir(tree.root())
                .unwrap()
                .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        };
        assert_eq!(
            contents()
                .filter(|text| text.ends_with("mach") || text.ends_with("crash"))
                .count(),
            1
        );

        tree.write("h.json", "{\"version\": 2}");
        assert!(
            matches!(store.update(|_| {}), Err(StoreError::Later(_, 2)))
                && contents().any(|text| text.ends_with("2}"))
        );
    }

    #[test]
    fn a_host_name_is_no_path() {
        assert_eq!(file_name(b"../n1 a"), "benchmarks-..%2fn1%20a.json");
    }
}
