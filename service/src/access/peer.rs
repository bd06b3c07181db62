//! The other end of a connection, and the user behind it.

use std::net::IpAddr;
use std::sync::Mutex;

use hyper::header::{AUTHORIZATION, AsHeaderName};
use hyper::http::request::Parts;
use rollcall_client::api::{Refusal, RefusalCode};
use rollcall_client::engine::{Actor, USER_LOOKUP_TIMEOUT, user_name};
use rollcall_support::lock;

use super::tokens::Tokens;
use crate::settings::Settings;

/// The other end of a connection.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Peer {
    /// A client over TCP.
    Network(IpAddr),
    /// A client on the Unix socket, whose user the kernel has named.
    Socket { uid: u32 },
}

impl Peer {
    /// Checks the peer's address against the allow list.
    pub(crate) fn check_address(self, settings: &Settings) -> Result<(), Refusal> {
        let Self::Network(address) = self else {
            return Ok(());
        };
        let certificate_is_enough = settings.tls.is_some() && settings.allow.is_empty();
        if certificate_is_enough || rollcall_daemon::admits(&settings.allow, address) {
            return Ok(());
        }
        let message = format!("{address} is not in the service's allow list");
        Err(Refusal::new(RefusalCode::Denied, message))
    }

    pub(crate) fn is_on_this_machine(self) -> bool {
        match self {
            Self::Network(address) => address.is_loopback(),
            Self::Socket { .. } => true,
        }
    }

    /// The user behind a request. Over TCP there is none without a token that the service knows.
    pub(crate) async fn authenticate(self, head: &Parts, tokens: &Mutex<Tokens>) -> Option<Actor> {
        match self {
            Self::Network(_) => lock(tokens).find(bearer_token(head)?),
            Self::Socket { uid } => Some(socket_user(uid).await),
        }
    }
}

/// The value of a header. One that is not text reads as `?`, so it is present and matches nothing.
pub(crate) fn header(head: &Parts, name: impl AsHeaderName) -> Option<&str> {
    let value = head.headers.get(name)?;
    Some(value.to_str().unwrap_or("?"))
}

fn bearer_token(head: &Parts) -> Option<&str> {
    let (scheme, token) = header(head, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Root and the service's own user are admins.
async fn socket_user(uid: u32) -> Actor {
    let lookup = tokio::task::spawn_blocking(move || user_name(uid));
    let name = match tokio::time::timeout(USER_LOOKUP_TIMEOUT, lookup).await {
        Ok(Ok(name)) => name,
        Ok(Err(_)) | Err(_) => uid.to_string(),
    };
    Actor {
        name,
        is_admin: uid == 0 || uid == rustix::process::geteuid().as_raw(),
    }
}
