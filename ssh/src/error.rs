//! Why an agent did not start.
//!
//! The messages name no host, so that nodes that failed alike fold into one line. Every `String`
//! here holds words of ssh, of the node or of the system, already made safe to print.

use std::path::PathBuf;
use std::time::Duration;

const USE_ANOTHER_CACHE: &str = "set ROLLCALL_REMOTE_CACHE to another directory there";
const USE_STATIC_BUILD: &str = "use the static build, or name it in ROLLCALL_BINARY";

/// Why an agent did not start.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SshError {
    /// There is no connection to sshd, or it was lost.
    #[error("unreachable by ssh: {0}")]
    Unreachable(ConnectionError),
    /// The login neither worked nor failed within this time.
    #[error("silent: no login by ssh within {:.0} s", .0.as_secs_f64().ceil())]
    Silent(Duration),
    /// sshd dropped the connection before the login, as it does past its `MaxStartups`.
    #[error("sshd keeps dropping the connection before the login; it may be overloaded")]
    Dropped,
    /// The node does not let this user in, or runs no command for them.
    #[error("login refused: {0}")]
    Refused(LoginError),
    /// ssh does not trust the node's host key.
    #[error("login refused by our ssh: {0}")]
    HostKey(HostKeyError),
    /// ssh does not know the name.
    #[error("the name does not resolve")]
    Lookup,
    /// The node has no Rollcall, and cannot get ours.
    #[error(transparent)]
    Software(#[from] SoftwareError),
    /// Something is wrong on this machine.
    #[error(transparent)]
    Local(#[from] LocalError),
}

impl SshError {
    /// Whether the error says nothing of the node's health.
    pub fn is_on_our_side(&self) -> bool {
        matches!(
            self,
            Self::HostKey(_) | Self::Lookup | Self::Software(_) | Self::Local(_)
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionError {
    #[error("{0}")]
    Reported(String),
    #[error("the connection was lost")]
    Lost,
    #[error("the copy of Rollcall stood still")]
    CopyStalled,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("{0}")]
    Reported(String),
    #[error("no key was accepted, and Rollcall asks for no password; try ssh-copy-id or ssh-add")]
    NoKeyAccepted,
    #[error("sshd closed the connection")]
    Closed,
    #[error("the login ended without running a command")]
    NoCommandRun,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HostKeyError {
    #[error("its host key has changed or is revoked; run ssh by hand to see more")]
    Changed,
    #[error("its host key is not known; log in once by hand to check and accept it")]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SoftwareError {
    #[error("it runs {0}, and Rollcall needs Linux")]
    NotLinux(String),
    #[error(
        "it has no Rollcall that fits, and copying is forbidden; install it there, or allow the \
         copy"
    )]
    CopyForbidden,
    #[error(
        "it is {theirs}, and this program is for {ours}; put a build for it in PATH or \
         ~/.local/bin there"
    )]
    OtherArchitecture { theirs: String, ours: &'static str },
    #[error("Rollcall cannot be copied to its cache: {0}; make room, or {USE_ANOTHER_CACHE}")]
    CacheUnwritable(String),
    #[error("programs may not run from its cache (noexec); {USE_ANOTHER_CACHE}")]
    CacheNoexec,
    #[error("a copy of Rollcall cannot be checked without sha256sum; install either there")]
    NoSha256sum,
    #[error(
        "the copy of Rollcall arrived with the wrong hash; does a login script read its input?"
    )]
    WrongHash,
    #[error("its glibc is older than this program's; {USE_STATIC_BUILD}")]
    OldGlibc,
    #[error("it lacks the libraries that this program needs; {USE_STATIC_BUILD}")]
    MissingLibraries,
    #[error("the copy of Rollcall does not run there: {0}")]
    DoesNotRun(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LocalError {
    #[error("ROLLCALL_SSH has a quote that does not end")]
    UnclosedQuote,
    #[error("ROLLCALL_REMOTE_CACHE must start with '/', and have only letters, digits and /._-+@")]
    BadRemoteCache,
    #[error("ssh: {0}")]
    SshConfig(String),
    #[error("the program rollcall is not in PATH on this machine")]
    NotInPath,
    #[error("cannot run {}: {cause}", program.display())]
    CannotRun { program: PathBuf, cause: String },
    #[error("cannot read {}: {cause}", program.display())]
    CannotRead { program: PathBuf, cause: String },
    #[error("not asked in time, since too many logins were under way; raise --timeout")]
    TooManyLogins,
    #[error("no descriptor is left for its connection: {0}")]
    NoDescriptor(String),
}
