//! Which ssh is run, and which program it brings.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;

use crate::binary::Binary;
use crate::error::SshError;

/// A copy of the program that is about to be made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Copying<'a> {
    /// The host that gets it.
    pub host: &'a str,
    /// The directory there.
    pub directory: &'a str,
    /// Its size.
    pub bytes: u64,
}

type Announcer = Arc<dyn Fn(&Copying<'_>) + Send + Sync>;

/// The way to start Rollcall on other machines. The default is as the environment says:
///
/// | Variable | Meaning |
/// |---|---|
/// | `ROLLCALL_SSH` | The command in place of `ssh`, split as a shell would |
/// | `ROLLCALL_BINARY` | The program to copy to nodes |
/// | `ROLLCALL_REMOTE_CACHE` | Where to put it there |
/// | `ROLLCALL_NO_COPY` | Copy nothing, unless this is empty or 0 |
#[derive(Clone)]
pub struct Ssh {
    pub(crate) command: String,
    pub(crate) timeout: Duration,
    pub(crate) may_copy: bool,
    pub(crate) announce: Option<Announcer>,
    pub(crate) cache: Option<String>,
    program: Option<PathBuf>,
    to_bring: Option<PathBuf>,
    binary: Arc<OnceCell<Result<Binary, SshError>>>,
}

impl fmt::Debug for Ssh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ssh")
            .field("command", &self.command)
            .finish_non_exhaustive()
    }
}

impl Default for Ssh {
    fn default() -> Self {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .filter(|value| !value.trim().is_empty())
        };
        Self {
            command: variable("ROLLCALL_SSH").unwrap_or_else(|| "ssh".into()),
            timeout: Duration::from_secs(20),
            may_copy: variable("ROLLCALL_NO_COPY").is_none_or(|value| value == "0"),
            announce: None,
            cache: variable("ROLLCALL_REMOTE_CACHE"),
            program: None,
            to_bring: variable("ROLLCALL_BINARY").map(PathBuf::from),
            binary: Arc::default(),
        }
    }
}

impl Ssh {
    /// Runs this in place of `ssh`. It is split as a shell would, and gets OpenSSH's arguments.
    pub fn command(self, command: &str) -> Self {
        Self {
            command: command.into(),
            ..self
        }
    }

    /// How long a login may take. The default is 20 s, and the most is a day. A copy may take longer, while it
    /// gets on.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(Duration::from_secs(86_400)),
            ..self
        }
    }

    /// Where `rollcall` is on this machine. The default is to look in `PATH`.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Self {
            program: Some(path.into()),
            binary: Arc::default(),
            ..self
        }
    }

    /// Copies nothing: a node then needs a Rollcall of its own, or an earlier copy.
    pub fn no_copy(self) -> Self {
        Self {
            may_copy: false,
            ..self
        }
    }

    /// Calls this before each copy.
    pub fn on_copy(self, announce: impl Fn(&Copying<'_>) + Send + Sync + 'static) -> Self {
        Self {
            announce: Some(Arc::new(announce)),
            ..self
        }
    }

    /// The value of [`Ssh::timeout`].
    pub fn get_timeout(&self) -> Duration {
        self.timeout
    }

    /// What [`Ssh::timeout`] has set.
    #[doc(hidden)]
    pub fn patience(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn own_program(&self) -> Result<PathBuf, SshError> {
        let in_path = || {
            let path = std::env::var_os("PATH")?;
            std::env::split_paths(&path)
                .map(|directory| directory.join("rollcall"))
                .find(|file| file.is_file())
        };
        let missing =
            || SshError::Local("the program rollcall is not in PATH on this machine".into());
        self.program.clone().or_else(in_path).ok_or_else(missing)
    }

    pub(crate) async fn binary(&self) -> Result<&Binary, SshError> {
        let read = async || {
            let path = self
                .to_bring
                .clone()
                .map_or_else(|| self.own_program(), Ok)?;
            let failure = |path: &Path, cause| {
                SshError::local(format_args!("cannot read {}", path.display()), &cause)
            };
            let work = move || Binary::open(&path).map_err(|cause| failure(&path, cause));
            tokio::task::spawn_blocking(work)
                .await
                .map_err(|error| SshError::Local(error.to_string()))?
        };
        self.binary
            .get_or_init(read)
            .await
            .as_ref()
            .map_err(Clone::clone)
    }
}
