//! Refuses requests that another site's page has made a browser send.
//!
//! A browser inside the allow list would otherwise ask the service for any page that it shows.

use hyper::Method;
use hyper::header::{HOST, ORIGIN};
use hyper::http::request::Parts;
use rollcall_client::api::{CLIENT_HEADER, Refusal, RefusalCode, Route};
use rollcall_support::server::is_own_host;
use rollcall_support::text::excerpt;

use super::peer::{Peer, header};
use crate::settings::Settings;

/// Checks that a request was meant for this service, and comes from no other site's page.
pub(crate) fn check_origin(peer: Peer, head: &Parts, settings: &Settings) -> Result<(), Refusal> {
    let authority = head.uri.authority().map(|authority| authority.as_str());
    let host = header(head, HOST).or(authority);

    if let Some(host) = host
        && may_be_rebound(peer, head, settings)
        && !is_own_host(host, &settings.server_names)
    {
        let message = format!(
            "'{}' is not a name of this service; --server-name adds one",
            excerpt(host, 100)
        );
        return Err(Refusal::new(RefusalCode::WrongHost, message));
    }
    if is_fetched_by_another_site(head) || has_another_origin(head, host) {
        let message = "the request comes from another site's page";
        return Err(Refusal::new(RefusalCode::CrossSite, message));
    }
    Ok(())
}

/// Whether the request could come from a site that has pointed its own name at this machine.
///
/// With TLS, a browser checks the name itself. And no page can reach the Unix socket, or set our
/// client's header.
fn may_be_rebound(peer: Peer, head: &Parts, settings: &Settings) -> bool {
    settings.tls.is_none()
        && matches!(peer, Peer::Network(_))
        && !head.headers.contains_key(CLIENT_HEADER)
}

/// Another site may link to the web page, but may fetch nothing.
fn is_fetched_by_another_site(head: &Parts) -> bool {
    let follows_link_to_page = head.method == Method::GET
        && header(head, "sec-fetch-mode") == Some("navigate")
        && head.uri.path() == Route::Page.template();
    match header(head, "sec-fetch-site") {
        None | Some("same-origin" | "none") => false,
        Some(_) => !follows_link_to_page,
    }
}

fn has_another_origin(head: &Parts, host: Option<&str>) -> bool {
    let Some(origin) = header(head, ORIGIN) else {
        return false;
    };
    match (origin.split_once("://"), host) {
        (Some((_scheme, origin_host)), Some(host)) => !origin_host.eq_ignore_ascii_case(host),
        _ => true,
    }
}
