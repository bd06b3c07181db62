//! How the service says that it will not, or cannot, do what was asked.

use std::fmt::Display;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};

use super::body::LeaseError;
use super::query::QueryError;
use crate::claims::StoreError;
use crate::error::Error;
use crate::os::thread::ThreadError;

/// The kind of a refusal, for programs. Each kind has one HTTP status.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCode {
    /// The query or the body is wrong.
    Usage,
    /// A change came without a token that the service knows.
    Unauthorized,
    /// The client's address is not allowed, or it does not speak TLS.
    Denied,
    /// The `Host` header is no name of the service.
    WrongHost,
    /// Another site's page has made a browser send the request.
    CrossSite,
    /// The claim or drain is another user's.
    NotOwner,
    /// What was asked for is shown only to known users.
    Withheld,
    /// No route has this path.
    NoRoute,
    /// The service does not list this node.
    NoNode,
    /// There is no claim with this id.
    NoClaim,
    /// The path takes other methods.
    WrongMethod,
    /// The body did not arrive in time.
    TooSlow,
    /// The nodes that the caller's scheduler chose have no room any more.
    Changed,
    /// The body is larger than the limit.
    TooLarge,
    /// The request's expressions take too long.
    TooCostly,
    /// The service is at one of its limits, and the caller may try again.
    Busy,
    /// The service's store or source has failed.
    Failed,
    /// A code of a later release, or of a proxy. The service never sends this one.
    #[default]
    #[serde(other)]
    Unknown,
}

impl RefusalCode {
    /// The HTTP status that goes with the code.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Usage => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Denied | Self::WrongHost | Self::CrossSite | Self::NotOwner | Self::Withheld => {
                StatusCode::FORBIDDEN
            }
            Self::NoRoute | Self::NoNode | Self::NoClaim => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Changed => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooCostly => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Failed | Self::Unknown => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// Why a request gets no answer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refusal {
    /// The kind of refusal, for programs.
    #[serde(default)]
    pub code: RefusalCode,
    /// The cause, for people.
    pub message: String,
}

/// The body of a reply that refuses.
#[derive(Serialize, Deserialize)]
pub struct RefusalReply {
    /// The refusal.
    pub error: Refusal,
}

impl Refusal {
    /// A refusal of any kind.
    pub fn new(code: RefusalCode, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }

    /// Refuses a request whose query or body is wrong.
    pub fn usage(message: impl Display) -> Self {
        Self::new(RefusalCode::Usage, message)
    }

    /// Refuses a request because the service is at a limit.
    pub fn busy(message: impl Display) -> Self {
        Self::new(RefusalCode::Busy, message)
    }

    /// Reports a failure that is not the caller's.
    pub fn failed(cause: impl Display) -> Self {
        Self::new(RefusalCode::Failed, cause)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NotOwner(_) => Self::new(RefusalCode::NotOwner, error),
            _ => Self::failed(error),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) => error.into(),
            // The only scheduler in a service is the one that replays the caller's choice.
            Error::Scheduler(_) => Self::new(RefusalCode::Changed, error),
            _ => Self::failed(error),
        }
    }
}

impl From<ThreadError> for Refusal {
    fn from(error: ThreadError) -> Self {
        Self::failed(error)
    }
}

impl From<QueryError> for Refusal {
    fn from(error: QueryError) -> Self {
        Self::usage(error)
    }
}

impl From<LeaseError> for Refusal {
    fn from(error: LeaseError) -> Self {
        Self::usage(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_with_a_code_of_a_later_release_keeps_its_message() {
        let body = r#"{"error": {"code": "on_fire", "message": "call someone"}}"#;
        let reply: RefusalReply = serde_json::from_str(body).unwrap();
        assert_eq!(reply.error.code, RefusalCode::Unknown);
        assert_eq!(reply.error.message, "call someone");
    }
}
