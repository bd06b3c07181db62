//! What a route answers.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use rollcall_client::Error;
use rollcall_client::store::StoreError;
use rollcall_schemas::{Layout, write_json};
use serde::Serialize;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) const JSON: &str = "application/json";
pub(crate) const XML: &str = "application/xml; charset=utf-8";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";
/// How much of large replies may wait for their readers.
pub(crate) const UNREAD_KIB: usize = 256 << 10;
/// A reply below this is not counted.
const SMALL_BYTES: usize = 64 << 10;

const ALWAYS: [(HeaderName, &str); 4] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        "same-origin",
    ),
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
];

pub(crate) type Body = UnsyncBoxBody<Bytes, Infallible>;

enum Content {
    Whole(Vec<u8>),
    Stream(Body),
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    content_type: &'static str,
    content: Content,
}

/// Why a request gets no answer.
#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
}

/// Gives its room back when it has been sent.
struct Counted {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Reply {
    pub(crate) fn new(content_type: &'static str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            status: StatusCode::OK,
            content_type,
            content: Content::Whole(bytes.into()),
        }
    }

    pub(crate) fn stream(content_type: &'static str, body: Body) -> Self {
        Self {
            status: StatusCode::OK,
            content_type,
            content: Content::Stream(body),
        }
    }

    pub(crate) fn json(value: &impl Serialize) -> Self {
        let mut bytes = Vec::new();
        match write_json(value, Layout::Compact, &mut bytes) {
            Ok(()) => Self::new(JSON, bytes),
            Err(error) => Refusal::failed(&error).into(),
        }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Refuses a large reply while too much of others is unread.
    pub(crate) fn within(self, unread: &Arc<Semaphore>) -> Self {
        match self.content {
            Content::Whole(bytes) if bytes.len() > SMALL_BYTES => {
                let Ok(room) = Arc::clone(unread)
                    .try_acquire_many_owned((bytes.len() >> 10).min(UNREAD_KIB) as u32)
                else {
                    return Refusal::busy("too many large replies wait for their readers").into();
                };
                Self {
                    content: Content::Stream(
                        Full::new(Bytes::from_owner(Counted { bytes, _room: room })).boxed_unsync(),
                    ),
                    ..self
                }
            }
            content => Self { content, ..self },
        }
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let mut response = Response::new(match self.content {
            Content::Whole(bytes) => Full::from(bytes).boxed_unsync(),
            Content::Stream(body) => body,
        });
        *response.status_mut() = self.status;
        let by_status = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let headers = ALWAYS
            .into_iter()
            .chain([(header::CONTENT_TYPE, self.content_type)])
            .chain(by_status);
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    pub(crate) fn usage(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "usage", message.to_string())
    }

    pub(crate) fn busy(message: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "busy", message)
    }

    pub(crate) fn failed(cause: &dyn ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "failed", cause.to_string())
    }
}

impl From<Refusal> for Reply {
    fn from(
        Refusal {
            status,
            code,
            message,
        }: Refusal,
    ) -> Self {
        Self::json(&json!({"error": {"code": code, "message": message}})).with_status(status)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NotOwner(_) => {
                Self::new(StatusCode::FORBIDDEN, "not_owner", error.to_string())
            }
            _ => Self::failed(&error),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) => error.into(),
            Error::Scheduler(_) => Self::new(StatusCode::CONFLICT, "changed", error.to_string()),
            _ => Self::failed(&error),
        }
    }
}
