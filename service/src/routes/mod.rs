//! Finds a request's route, checks that its caller may take it, and calls its handler.

mod body;
mod call;
mod claims;
mod drains;
mod metrics;
mod node_set;
mod nodes;
mod page;
mod placing;
mod summary;
mod targets;

use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ALLOW, AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use rollcall_client::api::{Refusal, RefusalCode, Route};
use rollcall_client::engine::Actor;
use rollcall_support::lock;

use self::call::Call;
use crate::access::{Peer, check_origin};
use crate::reply::{Answer, Body, JSON, Reply};
use crate::state::State;

const OPENAPI: &str = include_str!("../../openapi.json");

/// The handler of each route. Each future is boxed, so that a request has only the size of its own.
fn handle(route: Route, call: Call) -> Pin<Box<dyn Future<Output = Answer> + Send>> {
    match route {
        Route::Nodes => Box::pin(nodes::all(call)),
        Route::Node => Box::pin(nodes::one(call)),
        Route::Summary => Box::pin(summary::show(call)),
        Route::Findings => Box::pin(nodes::findings(call)),
        Route::Targets => Box::pin(targets::list(call)),
        Route::Events => Box::pin(async move { call.state.events.subscribe() }),
        Route::Map => Box::pin(placing::map(call)),
        Route::Claims => Box::pin(claims::list(call)),
        Route::Claim => Box::pin(placing::claim(call)),
        Route::Release => Box::pin(claims::release(call)),
        Route::Renew => Box::pin(claims::renew(call)),
        Route::Confirm => Box::pin(claims::confirm(call)),
        Route::Drains => Box::pin(drains::list(call)),
        Route::Drain => Box::pin(drains::drain(call)),
        Route::Resume => Box::pin(drains::resume(call)),
        Route::Health => Box::pin(metrics::health(call)),
        Route::Metrics => Box::pin(metrics::scrape(call)),
        Route::OpenApi => Box::pin(async { Ok(Reply::new(JSON, OPENAPI)) }),
        Route::Page => Box::pin(async { Ok(page::index()) }),
        Route::PageFile => Box::pin(async { page::get(call).await.ok_or_else(no_route)? }),
    }
}

/// Answers one request. If its connection was refused, `refusal` is the answer.
pub(crate) async fn respond(
    state: Arc<State>,
    peer: Peer,
    refusal: Option<Refusal>,
    request: Request<Incoming>,
) -> Response<Body> {
    let route = find_route(request.method(), request.uri().path());
    let uri = request.uri().clone();

    let answer = match refusal {
        Some(refusal) => Err(refusal),
        None => answer(&state, peer, route, request).await,
    };
    let mut reply = answer.unwrap_or_else(Reply::from);
    // A claim or a drain that has been made must reach its caller, however large the reply.
    if reply.status != StatusCode::CREATED {
        reply = state.limits.replies.charge(reply);
    }
    count_reply(&state, route, reply.status);

    let mut response = reply.into_response();
    if response.status() == StatusCode::METHOD_NOT_ALLOWED
        && let Ok(methods) = HeaderValue::try_from(allowed_methods(uri.path()))
    {
        response.headers_mut().insert(ALLOW, methods);
    }
    response
}

async fn answer(
    state: &Arc<State>,
    peer: Peer,
    route: Option<Route>,
    request: Request<Incoming>,
) -> Answer {
    let (head, body) = request.into_parts();
    check_origin(peer, &head, &state.settings)?;
    let route = route.ok_or_else(|| unrouted(head.uri.path()))?;
    let user = authorize(state, peer, route, &head).await?;
    let permit = state.limits.admit_request()?;

    let parameter = route.match_path(head.uri.path()).unwrap_or_default();
    let call = Call {
        state: Arc::clone(state),
        peer,
        user,
        parameter: percent_decode_str(parameter).decode_utf8_lossy().into(),
        head,
        body: Some(body),
        body_permit: None,
    };
    // The handler runs on if its client leaves, so that work on a thread never outlives its turn.
    let task = tokio::spawn(async move {
        let _permit = permit;
        handle(route, call).await
    });
    task.await.map_err(Refusal::failed)?
}

/// Finds out who asks, where that matters, and refuses a change by an unknown caller.
async fn authorize(
    state: &State,
    peer: Peer,
    route: Route,
    head: &Parts,
) -> Result<Option<Actor>, Refusal> {
    // A listing marks the caller's own claims, and only known users see processes from afar.
    let user_matters =
        route.changes_state() || route == Route::Claims || !peer.is_on_this_machine();
    if !user_matters {
        return Ok(None);
    }

    let user = peer.authenticate(head, &state.tokens).await;
    if user.is_none() && route.changes_state() {
        let message = if head.headers.contains_key(AUTHORIZATION) {
            "the service does not know this token"
        } else {
            "a change needs a token of the service's --token-file in ROLLCALL_TOKEN, \
             or its --socket as --from unix:PATH"
        };
        return Err(Refusal::new(RefusalCode::Unauthorized, message));
    }
    Ok(user)
}

fn routes_of_path(path: &str) -> impl Iterator<Item = Route> {
    let routes = Route::ALL.iter().copied();
    routes.filter(move |route| route.match_path(path).is_some())
}

fn find_route(method: &Method, path: &str) -> Option<Route> {
    // hyper leaves the body out of the reply to a HEAD.
    let method = match *method {
        Method::HEAD => &Method::GET,
        _ => method,
    };
    routes_of_path(path).find(|route| route.method() == method)
}

/// The methods that `path` takes, as the `Allow` header lists them.
fn allowed_methods(path: &str) -> String {
    let methods: Vec<_> = routes_of_path(path)
        .map(|route| route.method().to_string())
        .collect();
    methods.join(", ")
}

/// The refusal of a request that has no route, for its path or else for its method.
fn unrouted(path: &str) -> Refusal {
    let methods = allowed_methods(path);
    if methods.is_empty() {
        return no_route();
    }
    let message = format!("this path takes {methods}");
    Refusal::new(RefusalCode::WrongMethod, message)
}

fn no_route() -> Refusal {
    let message = "there is no such path; /openapi.json lists them";
    Refusal::new(RefusalCode::NoRoute, message)
}

fn count_reply(state: &State, route: Option<Route>, status: StatusCode) {
    let path = route.map_or("other", Route::template);
    let mut counts = lock(&state.reply_counts);
    *counts.entry((path, status)).or_default() += 1;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_openapi_file_has_just_our_routes_and_says_which_need_a_token() {
        let file: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let mut documented = BTreeMap::new();
        for (path, operations) in file["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let name = format!("{} {path}", method.to_uppercase());
                documented.insert(name, operation.get("security").is_some());
            }
        }

        let mut served = BTreeMap::new();
        for route in Route::ALL {
            let name = format!("{} {}", route.method(), route.template());
            served.insert(name, route.changes_state());
        }
        assert_eq!(documented, served);
    }
}
