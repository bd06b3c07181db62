//! Which ssh is run, and which program it copies to nodes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rollcall_support::os::error_text;
use tokio::sync::OnceCell;

use crate::binary::Binary;
use crate::error::LocalError;

/// The command that logs in, unless the user names another.
pub(crate) const PLAIN_SSH: &str = "ssh";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

/// A copy of the program that is about to be made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Copying<'a> {
    /// The host that gets the copy.
    pub host: &'a str,
    /// The directory there.
    pub directory: &'a str,
    /// The program's size.
    pub bytes: u64,
}

type CopyObserver = Arc<dyn Fn(&Copying<'_>) + Send + Sync>;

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
    pub(crate) on_copy: Option<CopyObserver>,
    pub(crate) remote_cache: Option<String>,
    /// The `rollcall` of this machine.
    program: Option<PathBuf>,
    /// The program to copy, if that is another one.
    program_for_nodes: Option<PathBuf>,
    /// The program to copy, once it has been opened. Clones share it.
    binary: Arc<OnceCell<Result<Binary, LocalError>>>,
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
        Self {
            command: variable("ROLLCALL_SSH").unwrap_or_else(|| PLAIN_SSH.into()),
            timeout: DEFAULT_TIMEOUT,
            may_copy: variable("ROLLCALL_NO_COPY").is_none_or(|value| value == "0"),
            on_copy: None,
            remote_cache: variable("ROLLCALL_REMOTE_CACHE"),
            program: None,
            program_for_nodes: variable("ROLLCALL_BINARY").map(PathBuf::from),
            binary: Arc::default(),
        }
    }
}

impl Ssh {
    /// Runs `command` in place of `ssh`. It is split as a shell would, and gets OpenSSH's
    /// arguments.
    pub fn command(mut self, command: &str) -> Self {
        self.command = command.into();
        self
    }

    /// Sets how long a login may take. The default is 20 s, and the most is a day. A copy may take
    /// longer, as long as it makes progress.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// Sets where `rollcall` is on this machine. The default is to look in `PATH`.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self.binary = Arc::default();
        self
    }

    /// Forbids copies. A node then needs a Rollcall of its own, or an earlier copy.
    pub fn no_copy(mut self) -> Self {
        self.may_copy = false;
        self
    }

    /// Calls `announce` before each copy.
    pub fn on_copy(mut self, announce: impl Fn(&Copying<'_>) + Send + Sync + 'static) -> Self {
        self.on_copy = Some(Arc::new(announce));
        self
    }

    /// The value of [`Ssh::timeout`].
    pub fn get_timeout(&self) -> Duration {
        self.timeout
    }

    /// The path of `rollcall` on this machine.
    pub(crate) fn local_program(&self) -> Result<PathBuf, LocalError> {
        match &self.program {
            Some(path) => Ok(path.clone()),
            None => find_in_path("rollcall").ok_or(LocalError::NotInPath),
        }
    }

    /// The program to copy to nodes. The first call opens it.
    pub(crate) async fn binary(&self) -> Result<&Binary, LocalError> {
        let opened = self.binary.get_or_init(|| self.open_binary()).await;
        opened.as_ref().map_err(Clone::clone)
    }

    async fn open_binary(&self) -> Result<Binary, LocalError> {
        let program = match &self.program_for_nodes {
            Some(path) => path.clone(),
            None => self.local_program()?,
        };
        let path = program.clone();
        let opened = match tokio::task::spawn_blocking(move || Binary::open(&path)).await {
            Ok(opened) => opened,
            Err(cancelled) => Err(io::Error::other(cancelled)),
        };
        opened.map_err(|cause| LocalError::CannotRead {
            program,
            cause: error_text(&cause),
        })
    }
}

/// The value of an environment variable. A blank one counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    (!value.trim().is_empty()).then_some(value)
}

pub(crate) fn find_in_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|directory| directory.join(program))
        .find(|file| file.is_file())
}
