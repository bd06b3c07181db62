//! Who asks, and whether they may.

use std::net::IpAddr;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use rollcall_support::text::excerpt;

use crate::reply::Refusal;
use crate::service::{Settings, Shared};

/// A directory service may never answer.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

/// The other end of a connection.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Peer {
    Network(IpAddr),
    /// On the Unix socket.
    User(u32),
}

/// Someone who may change things.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) is_admin: bool,
}

pub(crate) fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers
        .get(name)
        .map(|value| value.to_str().unwrap_or("?"))
}

fn forbidden(code: &'static str, message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, code, message)
}

impl Peer {
    pub(crate) fn admitted(self, settings: &Settings) -> Result<(), Refusal> {
        match self {
            _ if settings.tls.is_some() && settings.allow.is_empty() => Ok(()),
            Self::Network(address) if !rollcall_daemon::admits(&settings.allow, address) => {
                Err(forbidden(
                    "denied",
                    format!("{address} is not in the service's allow list"),
                ))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_on_this_machine(self) -> bool {
        !matches!(self, Self::Network(address) if !address.is_loopback())
    }

    /// Refuses what another site's page has made a browser send.
    pub(crate) fn check_origin(self, head: &Parts, settings: &Settings) -> Result<(), Refusal> {
        let host = header(head, HOST.as_str())
            .or(head.uri.authority().map(|authority| authority.as_str()));
        // No page can set a header that starts with `Sec-`, or reach the socket. With TLS, a browser checks the name itself.
        let is_safe = settings.tls.is_some()
            || matches!(self, Self::User(_))
            || head.headers.contains_key("sec-rollcall");
        if let Some(host) = host.filter(|host| {
            !is_safe && !rollcall_support::server::is_own_host(host, &settings.server_names)
        }) {
            let message = format!(
                "'{}' is not a name of this service; --server-name adds one",
                excerpt(host, 100)
            );
            return Err(forbidden("wrong_host", message));
        }
        let is_own = |origin: &str| {
            origin
                .split_once("://")
                .zip(host)
                .is_some_and(|((_, own), host)| own.eq_ignore_ascii_case(host))
        };
        let is_link = head.method == Method::GET
            && header(head, "sec-fetch-mode") == Some("navigate")
            && head.uri.path() == "/";
        let is_foreign = header(head, "sec-fetch-site")
            .is_some_and(|site| !["same-origin", "none"].contains(&site))
            && !is_link;
        if is_foreign || !header(head, ORIGIN.as_str()).is_none_or(is_own) {
            return Err(forbidden(
                "cross_site",
                "the request comes from another site's page",
            ));
        }
        Ok(())
    }

    /// `None` for one who shows no token, or an unknown one.
    pub(crate) async fn identity(self, head: &Parts, shared: &Shared) -> Option<Identity> {
        let Self::User(uid) = self else {
            let (scheme, token) = header(head, AUTHORIZATION.as_str())?.split_once(' ')?;
            return rollcall_support::lock(&shared.tokens)
                .find(token.trim())
                .filter(|_| scheme.eq_ignore_ascii_case("bearer"));
        };
        let name = tokio::time::timeout(
            LOOKUP_PATIENCE,
            tokio::task::spawn_blocking(move || rollcall_client::user_name(uid)),
        )
        .await;
        let name = name
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| uid.to_string());
        Some(Identity {
            name,
            is_admin: [0, rustix::process::geteuid().as_raw()].contains(&uid),
        })
    }
}
