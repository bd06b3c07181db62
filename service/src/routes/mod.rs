//! Finds a request's route, and checks that it may take it.

mod call;
mod claims;
mod map;
mod metrics;
mod nodes;

use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Request, Response, StatusCode};

use self::call::Call;
use crate::access::Peer;
use crate::page;
use crate::reply::{Body, JSON, Refusal, Reply, TEXT};
use crate::service::Shared;

const OPENAPI: &str = include_str!("../../openapi.json");

type Answer = Result<Reply, Refusal>;

struct Route {
    method: &'static str,
    /// One segment may be a `{parameter}`.
    path: &'static str,
    /// Then it needs a token, or the socket.
    changes_state: bool,
    answer: fn(Call) -> Pin<Box<dyn Future<Output = Answer> + Send>>,
}

macro_rules! routes {
    ($($method:ident $path:literal $changes_state:literal $answer:path,)+) => {
        const ROUTES: &[Route] = &[$(
            Route { method: stringify!($method), path: $path, changes_state: $changes_state, answer: |call| Box::pin($answer(call)) },
        )+];
    };
}

routes! {
    GET "/v1/nodes" false nodes::all,
    GET "/v1/nodes/{name}" false nodes::one,
    GET "/v1/summary" false nodes::summary,
    GET "/v1/findings" false nodes::findings,
    GET "/v1/targets" false nodes::targets,
    GET "/v1/events" false events,
    POST "/v1/map" false map::map,
    GET "/v1/claims" false claims::list,
    POST "/v1/claims" true map::claim,
    DELETE "/v1/claims/{id}" true claims::release,
    POST "/v1/claims/{id}/renew" true claims::renew,
    GET "/v1/drains" false claims::drains,
    POST "/v1/drains" true claims::drain,
    POST "/v1/resume" true claims::resume,
    GET "/healthz" false health,
    GET "/metrics" false metrics::all,
    GET "/openapi.json" false openapi,
    GET "/" false index,
    GET "/page/{file}" false page_file,
}

async fn events(call: Call) -> Answer {
    call.shared.events.subscribe()
}

async fn health(call: Call) -> Answer {
    call.shared.client.claims().list().await?;
    Ok(Reply::new(TEXT, "ok\n"))
}

async fn openapi(_: Call) -> Answer {
    Ok(Reply::new(JSON, OPENAPI))
}

async fn index(_: Call) -> Answer {
    Ok(page::index())
}

async fn page_file(call: Call) -> Answer {
    page::file(&call.parameter).ok_or_else(no_route)
}

fn no_route() -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        "no_route",
        "there is no such path; /openapi.json lists them",
    )
}

impl Route {
    /// If the path is this route's: its parameter, or nothing.
    fn parameter<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, rest)) = self.path.split_once('{') else {
            return (path == self.path).then_some("");
        };
        let parameter = path
            .strip_prefix(before)?
            .strip_suffix(rest.split_once('}')?.1)?;
        (!parameter.is_empty() && !parameter.contains('/')).then_some(parameter)
    }
}

async fn answer(
    shared: &Arc<Shared>,
    peer: Peer,
    (route, parameter): (&Route, String),
    request: Request<Incoming>,
) -> Answer {
    let (head, body) = request.into_parts();
    let is_personal =
        route.changes_state || route.path == "/v1/claims" || !peer.is_on_this_machine();
    let identity = if is_personal {
        peer.identity(&head, shared).await
    } else {
        None
    };
    if route.changes_state && identity.is_none() {
        let message = if head.headers.contains_key("authorization") {
            "the service does not know this token"
        } else {
            "a change needs a token of the service's --token-file in ROLLCALL_TOKEN, or its --socket as --from unix:PATH"
        };
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            message,
        ));
    }
    let place = Arc::clone(&shared.requests)
        .try_acquire_owned()
        .map_err(|_| Refusal::busy("too many requests are at work"))?;
    let work = (route.answer)(Call {
        shared: Arc::clone(shared),
        peer,
        identity,
        parameter,
        head,
        body: Some(body),
        turn: None,
    });
    // It goes on if the client leaves, so that work on a thread never outlives its turn.
    tokio::spawn(async move { (work.await, drop(place)).0 })
        .await
        .map_err(|error| Refusal::failed(&error))?
}

pub(crate) async fn respond(
    shared: Arc<Shared>,
    peer: Peer,
    refusal: Option<Refusal>,
    request: Request<Incoming>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let method = if head.method == hyper::Method::HEAD {
        "GET"
    } else {
        head.method.as_str()
    };
    let of_path = || {
        ROUTES
            .iter()
            .filter_map(|route| Some((route, route.parameter(head.uri.path())?)))
    };
    let methods = of_path()
        .map(|(route, _)| route.method)
        .collect::<Vec<_>>()
        .join(", ");
    let found = of_path().find(|(route, _)| route.method == method);
    let found = found.map(|(route, parameter)| {
        (
            route,
            percent_encoding::percent_decode_str(parameter)
                .decode_utf8_lossy()
                .into_owned(),
        )
    });
    let name = found.as_ref().map_or("other", |(route, _)| route.path);
    let answer = match (
        refusal.map_or_else(|| peer.check_origin(&head, &shared.settings), Err),
        found,
    ) {
        (Err(refusal), _) => Err(refusal),
        (_, Some(found)) => answer(&shared, peer, found, Request::from_parts(head, body)).await,
        _ if methods.is_empty() => Err(no_route()),
        _ => Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "wrong_method",
            format!("this path takes {methods}"),
        )),
    };
    let reply = answer.unwrap_or_else(Reply::from);
    // A claim that has been made must be told.
    let reply = if reply.status == StatusCode::CREATED {
        reply
    } else {
        reply.within(&shared.unread)
    };
    *rollcall_support::lock(&shared.counts)
        .entry((name, reply.status))
        .or_default() += 1;
    let mut response = reply.into_response();
    if response.status() == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().extend(
            HeaderValue::try_from(methods)
                .ok()
                .map(|methods| (ALLOW, methods)),
        );
    }
    response
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_openapi_file_has_just_our_routes_and_says_which_need_a_token() {
        let file: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let operations = file["paths"]
            .as_object()
            .unwrap()
            .iter()
            .flat_map(|(path, methods)| {
                methods
                    .as_object()
                    .unwrap()
                    .iter()
                    .map(move |(method, it)| {
                        (method.to_uppercase(), &**path, it.get("security").is_some())
                    })
            });
        let ours = ROUTES
            .iter()
            .map(|route| (route.method.to_owned(), route.path, route.changes_state));
        assert_eq!(operations.collect::<BTreeSet<_>>(), ours.collect());
    }
}
