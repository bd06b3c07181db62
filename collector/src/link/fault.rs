//! Why a node gave no answer, and whose fault that is.

use std::io;
use std::time::Duration;

use humantime::format_duration;
use rollcall_schemas::XmlError;
use rollcall_schemas::frame::FrameError;
use rollcall_schemas::model::NodeState;
use rollcall_ssh::SshError;
use rollcall_support::os::error_text;
use rollcall_tls::TlsError;
use rustix::io::Errno;

/// The errors of `connect` that say that this machine lacks something.
const LOCAL_ERRORS: [Errno; 7] = [
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOMEM,
    Errno::NOBUFS,
    Errno::ADDRNOTAVAIL,
    Errno::AFNOSUPPORT,
    Errno::AGAIN,
];

/// Why a node gave no answer. The messages name no host, so that nodes that failed alike fold into
/// one line.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkFault {
    #[error("connection refused on port {0}; is rollcalld running? (ssh:// needs no daemon)")]
    Refused(u16),
    #[error("unreachable: {}", error_text(.0))]
    Unreachable(io::Error),
    #[error("silent: no connection to port {port} within {}", format_duration(*waited))]
    NoConnection { port: u16, waited: Duration },
    #[error("silent: connected, but no reply within {}{}", format_duration(*.0), timeout_hint(*.0))]
    Silent(Duration),
    #[error("stopped in mid-reply, and was silent until the timeout")]
    Stalled,
    #[error("closed the connection")]
    Closed,
    #[error("closed the connection in mid-reply")]
    CutOff,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("sent a bad reply: {0}")]
    Xml(#[from] XmlError),
    /// The daemon has sent an `<error>` with this message.
    #[error("refused to answer: {0}")]
    DaemonError(String),
    /// The agent behind ssh has ended, with this as the last line on its standard error.
    #[error("Rollcall ended there: {0}")]
    AgentEnded(String),
    #[error(transparent)]
    Ssh(#[from] SshError),
    #[error("TLS: {0}")]
    Tls(#[from] TlsError),

    // The remaining faults say nothing of the node.
    #[error("the name does not resolve: {}", resolver_text(.0))]
    Lookup(io::Error),
    #[error("the name does not resolve: it has no address")]
    NoAddress,
    #[error("the name did not resolve in time")]
    SlowLookup,
    #[error("this machine cannot open a connection: {}", error_text(.0))]
    Local(io::Error),
    #[error("not asked in time; raise --timeout, or the limit on open files (ulimit -n)")]
    NotAsked,
}

impl LinkFault {
    /// The fault behind a failed `connect` to `port`.
    pub(super) fn of_connect(error: io::Error, port: u16) -> Self {
        match Errno::from_io_error(&error) {
            Some(errno) if LOCAL_ERRORS.contains(&errno) => Self::Local(error),
            Some(Errno::CONNREFUSED) => Self::Refused(port),
            _ => Self::Unreachable(error),
        }
    }

    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        let Self::Local(error) = self else {
            return false;
        };
        let errno = Errno::from_io_error(error);
        matches!(errno, Some(Errno::MFILE | Errno::NFILE))
    }

    /// Whether the node has kept the connection open, but has not answered in time.
    pub(crate) fn is_silence(&self) -> bool {
        matches!(self, Self::Silent(_) | Self::Stalled)
    }

    /// Whether only a person can mend the fault. To try again and again would get us banned, or
    /// copy the program each time.
    pub(crate) fn needs_a_person(&self) -> bool {
        matches!(
            self,
            Self::Ssh(SshError::Refused(_) | SshError::HostKey(_) | SshError::Software(_))
        )
    }

    /// A node is `down` if the fault is its own or the network's, and `unknown` if it is ours.
    pub(crate) fn state(&self) -> NodeState {
        let is_ours = match self {
            Self::Lookup(_) | Self::NoAddress | Self::SlowLookup => true,
            Self::Local(_) | Self::NotAsked => true,
            Self::Ssh(error) => error.is_on_our_side(),
            Self::Tls(error) => error.is_ours(),
            _ => false,
        };
        if is_ours {
            NodeState::Unknown
        } else {
            NodeState::Down
        }
    }
}

/// Advice for a timeout that even a healthy daemon may miss, while it takes its first sample.
fn timeout_hint(waited: Duration) -> &'static str {
    if waited < Duration::from_millis(300) {
        "; a daemon may need 200ms, so raise --timeout"
    } else {
        ""
    }
}

/// The resolver's own words, without the standard library's "failed to lookup address information".
fn resolver_text(error: &io::Error) -> String {
    let text = error.to_string();
    text.rsplit(": ").next().unwrap_or_default().to_lowercase()
}
