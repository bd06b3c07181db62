//! What a route answers, and the HTTP response that is made of it.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use rollcall_client::api::{Refusal, RefusalReply};
use rollcall_schemas::{Layout, write_json};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) const JSON: &str = "application/json";
pub(crate) const XML: &str = "application/xml; charset=utf-8";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

/// How much memory all large replies together may hold while they wait for their readers.
const REPLY_BUDGET_KIB: usize = 256 << 10;
/// A reply up to this size does not count against the budget.
const SMALL_REPLY_BYTES: usize = 64 << 10;

/// These keep a browser from caching a reply, and from letting another site use it.
const HEADERS_OF_EVERY_REPLY: [(HeaderName, &str); 4] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        "same-origin",
    ),
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
];

pub(crate) type Body = UnsyncBoxBody<Bytes, Infallible>;

/// What a route gives back.
pub(crate) type Answer = Result<Reply, Refusal>;

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    content_type: &'static str,
    content: Content,
}

enum Content {
    Whole(Vec<u8>),
    Stream(Body),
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
            Err(error) => Refusal::failed(error).into(),
        }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let body = match self.content {
            Content::Whole(bytes) => Full::from(bytes).boxed_unsync(),
            Content::Stream(body) => body,
        };
        let mut response = Response::new(body);
        *response.status_mut() = self.status;

        let header_for_status = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let headers = HEADERS_OF_EVERY_REPLY
            .into_iter()
            .chain([(header::CONTENT_TYPE, self.content_type)])
            .chain(header_for_status);
        for (name, value) in headers {
            let value = HeaderValue::from_static(value);
            response.headers_mut().insert(name, value);
        }
        response
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        let status = refusal.code.status();
        Self::json(&RefusalReply { error: refusal }).with_status(status)
    }
}

/// Bounds the memory that slow readers can make the service hold.
pub(crate) struct ReplyBudget {
    free_kib: Arc<Semaphore>,
}

/// The bytes of a large reply. Their part of the budget is freed when they have been sent.
struct BudgetedBytes {
    bytes: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for BudgetedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ReplyBudget {
    pub(crate) fn new() -> Self {
        Self {
            free_kib: Arc::new(Semaphore::new(REPLY_BUDGET_KIB)),
        }
    }

    /// Counts a large reply against the budget, or replaces it with a refusal if there is no room.
    pub(crate) fn charge(&self, reply: Reply) -> Reply {
        let bytes = match reply.content {
            Content::Whole(bytes) if bytes.len() > SMALL_REPLY_BYTES => bytes,
            _ => return reply,
        };
        // A reply that is larger than the whole budget can still be sent, when it is the only one.
        let size_kib = (bytes.len() >> 10).min(REPLY_BUDGET_KIB) as u32;
        let Ok(permit) = Arc::clone(&self.free_kib).try_acquire_many_owned(size_kib) else {
            return Refusal::busy("too many large replies wait for their readers").into();
        };
        let bytes = Bytes::from_owner(BudgetedBytes {
            bytes,
            _permit: permit,
        });
        Reply::stream(reply.content_type, Full::new(bytes).boxed_unsync()).with_status(reply.status)
    }
}
