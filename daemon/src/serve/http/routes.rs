//! What the daemon answers to each HTTP path.

use std::fmt::Display;

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::{Method, Request, StatusCode};
use rollcall_schemas::model::Document;
use rollcall_schemas::{CommandError, Layout, Section, Sections, write_json};
use rollcall_support::server::is_own_host;
use rollcall_support::text::{excerpt, printable};

use super::metrics;
use crate::answer::{Query, Sampler};
use crate::config::Settings;
use crate::serve::access::{Peer, Refusal};

/// The answer to a request.
pub(super) struct Page {
    pub(super) status: StatusCode,
    pub(super) content_type: &'static str,
    pub(super) body: Vec<u8>,
    /// Whether it holds the metrics, for which a client comes back.
    pub(super) is_scrape: bool,
}

impl Page {
    fn ok(content_type: &'static str, body: Vec<u8>) -> Self {
        Self {
            status: StatusCode::OK,
            content_type,
            body,
            is_scrape: false,
        }
    }

    /// A page of one line of text.
    fn message(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{}\n", printable(&message.to_string())).into(),
            is_scrape: false,
        }
    }
}

impl From<Refusal> for Page {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Busy { .. } => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        };
        Self::message(status, refusal)
    }
}

/// What is wrong with a request.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("'{0}' is not a name of this node; `server_names` in its config adds one")]
    ForeignHost(String),
    #[error("the daemon only reads: use GET")]
    WrongMethod,
    #[error("the paths are: /xml /json /metrics /healthz")]
    UnknownPath,
    #[error("unknown parameter '{0}'; the only one is sections=a,b")]
    UnknownParameter(String),
    #[error(transparent)]
    UnknownSection(#[from] CommandError),
}

impl RequestError {
    fn status(&self) -> StatusCode {
        match self {
            Self::ForeignHost(_) => StatusCode::FORBIDDEN,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::UnknownPath => StatusCode::NOT_FOUND,
            Self::UnknownParameter(_) | Self::UnknownSection(_) => StatusCode::BAD_REQUEST,
        }
    }
}

/// What a request asks for.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Xml(Sections),
    Json(Sections),
    Metrics,
    Health,
}

/// Answers the request of a client that is admitted.
pub(super) async fn route(sampler: &Sampler, peer: Peer, request: &Request<Incoming>) -> Page {
    let settings = sampler.settings();
    let route = match Route::of(request, peer, &settings) {
        Ok(route) => route,
        Err(error) => return Page::message(error.status(), error),
    };

    let mut query = Query {
        sections: route.sections(),
        // Prometheus asks at its own pace.
        is_periodic: route == Route::Metrics,
        ..Query::default()
    };
    peer.restrict(&mut query, &settings);
    let mut document = sampler.answer(&query).await;
    // Each request is a session of its own, so its document is the first.
    document.init = Some(1);

    match route {
        Route::Xml(_) => xml_page(&document),
        Route::Json(_) => json_page(&document),
        Route::Metrics => Page {
            is_scrape: true,
            ..Page::ok(metrics::CONTENT_TYPE, metrics::render(&document).into())
        },
        Route::Health => health_page(&document),
    }
}

impl Route {
    fn of(
        request: &Request<Incoming>,
        peer: Peer,
        settings: &Settings,
    ) -> Result<Self, RequestError> {
        if peer.must_name_this_host(settings) {
            check_host(request, settings)?;
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(RequestError::WrongMethod);
        }

        let parameters = request.uri().query().unwrap_or_default();
        match request.uri().path() {
            "/xml" => Ok(Self::Xml(parse_sections(parameters)?)),
            "/json" => Ok(Self::Json(parse_sections(parameters)?)),
            "/metrics" => Ok(Self::Metrics),
            "/healthz" => Ok(Self::Health),
            _ => Err(RequestError::UnknownPath),
        }
    }

    fn sections(self) -> Sections {
        match self {
            Self::Xml(sections) | Self::Json(sections) => sections,
            Self::Metrics => metrics::SECTIONS,
            Self::Health => Section::Status.into(),
        }
    }
}

/// Checks that every `Host` header names this node.
fn check_host(request: &Request<Incoming>, settings: &Settings) -> Result<(), RequestError> {
    let mut own_names = settings.server_names.clone();
    own_names.extend(settings.name.clone());

    for header in request.headers().get_all(HOST) {
        let host = header.to_str().unwrap_or("?");
        if !is_own_host(host, &own_names) {
            return Err(RequestError::ForeignHost(excerpt(host, 100)));
        }
    }
    Ok(())
}

/// Reads `sections=a,b`. If that names none, the default sections are meant.
fn parse_sections(parameters: &str) -> Result<Sections, RequestError> {
    let mut sections = Sections::NONE;
    for (key, names) in form_urlencoded::parse(parameters.as_bytes()) {
        if key != "sections" {
            return Err(RequestError::UnknownParameter(excerpt(&key, 40)));
        }
        for name in names.split([',', ' ']).filter(|name| !name.is_empty()) {
            let Some(named) = Sections::named(name) else {
                return Err(CommandError::UnknownSection(excerpt(name, 40)).into());
            };
            sections = sections.with(named);
        }
    }
    if sections == Sections::NONE {
        return Ok(Sections::DEFAULT);
    }
    Ok(sections)
}

fn xml_page(document: &Document) -> Page {
    let mut body = Vec::new();
    document.write_xml(Layout::Indented, &mut body);
    Page::ok("application/xml; charset=utf-8", body)
}

fn json_page(document: &Document) -> Page {
    let mut body = Vec::new();
    match write_json(document, Layout::Compact, &mut body) {
        Ok(()) => Page::ok("application/json", body),
        Err(error) => Page::message(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

fn health_page(document: &Document) -> Page {
    let status = document.status.as_ref();
    match status.and_then(|status| status.obstacle()) {
        None => Page::message(StatusCode::OK, "ok"),
        Some(reason) => Page::message(StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}
