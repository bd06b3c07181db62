//! Why a node gave no answer, and whose fault that is.

use std::io::{self, ErrorKind};
use std::time::Duration;

use humantime::format_duration;
use rollcall_schemas::XmlError;
use rollcall_schemas::frame::FrameError;
use rollcall_schemas::model::NodeState;
use rollcall_ssh::SshError;
use rollcall_tls::TlsError;
use rustix::io::Errno;

/// The messages name no host, so that nodes that failed alike fold into one line.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("connection refused on port {0}; is rollcalld running? (ssh:// needs no daemon)")]
    Refused(u16),
    #[error("unreachable: {}", plain(.0))]
    Unreachable(io::Error),
    #[error("silent: no connection to port {0} within {time}", time = format_duration(*.1))]
    NoConnection(u16, Duration),
    #[error("silent: connected, but no reply within {}{}", format_duration(*.0), hint(*.0))]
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
    #[error("refused to answer: {0}")]
    Error(String),
    #[error("Rollcall ended there: {0}")]
    Ended(String),
    #[error(transparent)]
    Ssh(#[from] SshError),
    #[error("TLS: {0}")]
    Tls(#[from] TlsError),

    #[error("the name does not resolve: {0}")]
    Lookup(String),
    #[error("the name did not resolve in time")]
    SlowLookup,
    #[error("this machine cannot open a connection: {}", plain(.0))]
    Local(io::Error),
    #[error("not asked in time; raise --timeout, or the limit on open files (ulimit -n)")]
    NotAsked,
}

fn hint(waited: Duration) -> &'static str {
    if waited < Duration::from_millis(300) {
        "; a daemon may need 200ms, so raise --timeout"
    } else {
        ""
    }
}

/// The system's words without `(os error N)`.
fn plain(error: &io::Error) -> String {
    error
        .to_string()
        .split(" (os error")
        .next()
        .unwrap_or_default()
        .to_lowercase()
}

impl Fault {
    pub(crate) fn connecting(error: io::Error, port: u16) -> Self {
        use Errno as E;
        match Errno::from_io_error(&error) {
            Some(
                E::MFILE
                | E::NFILE
                | E::NOMEM
                | E::NOBUFS
                | E::ADDRNOTAVAIL
                | E::AFNOSUPPORT
                | E::AGAIN,
            ) => Self::Local(error),
            _ if error.kind() == ErrorKind::ConnectionRefused => Self::Refused(port),
            _ => Self::Unreachable(error),
        }
    }

    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        matches!(self, Self::Local(error) if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)))
    }

    /// To try again and again would get us banned, or copy the program each time.
    pub(crate) fn needs_a_person(&self) -> bool {
        matches!(
            self,
            Self::Ssh(SshError::Refused(_) | SshError::HostKey(_) | SshError::Software(_))
        )
    }

    pub(crate) fn state(&self) -> NodeState {
        match self {
            Self::Lookup(_) | Self::SlowLookup | Self::Local(_) | Self::NotAsked => {
                NodeState::Unknown
            }
            Self::Ssh(error) if error.is_on_our_side() => NodeState::Unknown,
            Self::Tls(error) if error.is_ours() => NodeState::Unknown,
            _ => NodeState::Down,
        }
    }
}
