//! The ways in which a call to a service can fail.

use std::io;
use std::time::Duration;

use hyper::StatusCode;
use rollcall_support::os::error_text;
use rollcall_support::text::excerpt;

use crate::api::Refusal;
use crate::claims::StoreError;
use crate::error::Error;

/// Why a service cannot even be asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    /// It holds the URL without any password.
    #[error("'{}' is not http[s]://HOST:PORT, unix:PATH or nats://HOST", excerpt(.0, 80))]
    BadUrl(String),
    #[error("ROLLCALL_TOKEN_FILE: {0}")]
    TokenFile(io::Error),
}

/// A call that failed, with the URL of its service.
#[derive(Debug, thiserror::Error)]
#[error("{url}: {cause}")]
pub(crate) struct CallError {
    pub(super) url: String,
    pub(super) cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("TLS: {0}")]
    Tls(io::Error),
    #[error("{}; is `rollcall serve` running there?", error_text(.0))]
    Unreachable(io::Error),
    #[error("no answer within {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("its answer is not that of a `rollcall serve`")]
    Garbled,
    /// The service has refused the request.
    #[error("{}", excerpt(&.0.message, 600))]
    Refused(Refusal),
    /// Something else has refused, such as a proxy.
    #[error("{0}")]
    Status(StatusCode),
}

impl CallError {
    /// The service's refusal, if that is the cause.
    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        match &self.cause {
            Cause::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// Whether a later try may succeed, so that a caller who waits should go on.
    pub(crate) fn may_pass(&self) -> bool {
        let status = match &self.cause {
            Cause::Tls(_) | Cause::Garbled => return false,
            Cause::Unreachable(cause) => return cause.kind() != io::ErrorKind::PermissionDenied,
            Cause::Timeout(_) => return true,
            Cause::Refused(refusal) => refusal.code.status(),
            Cause::Status(status) => *status,
        };
        status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || status == StatusCode::REQUEST_TIMEOUT
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::of_call(&error, error.may_pass())
    }
}

impl From<CallError> for StoreError {
    fn from(error: CallError) -> Self {
        Self::Remote(error.to_string())
    }
}
