//! The service in a cluster of mixed versions: a released client asks today's service, and today's
//! client asks a released service.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rollcall_client::Client;
use rollcall_testbed::{PATIENCE, Response, Served};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::harness::compare::{Comparison, Form};
use crate::harness::recording::{Exchange, RecordedCommand};
use crate::harness::release::RELEASES;
use crate::harness::site::Site;

/// The exchanges of one command of the released client, or those of another program.
#[derive(Deserialize)]
struct Step {
    command: Option<RecordedCommand>,
    exchanges: Vec<Exchange>,
}

fn read_head(reader: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(reader.read_line(&mut head).unwrap() > 0, "cut off: {head}");
    }
    head
}

/// A stream of events has no end, so its first event stands for the body.
fn first_event(service: SocketAddr, target: &str) -> Response {
    let mut stream = TcpStream::connect(service).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // A reply to HTTP/1.0 does not come in chunks.
    write!(stream, "GET {target} HTTP/1.0\r\nHost: {service}\r\n\r\n").unwrap();
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader).to_lowercase();
    let mut body = String::new();
    reader.read_line(&mut body).unwrap();
    reader.read_line(&mut body).unwrap();
    Response {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        head,
        body,
    }
}

fn claim_id(reply: &str) -> Option<String> {
    let reply: Value = serde_json::from_str(reply).ok()?;
    Some(reply["claim"].as_str()?.to_owned())
}

#[test]
fn todays_service_answers_a_released_client_and_every_route_as_it_did() {
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        let flags =
            "serve --timeout 60s --interval 3s --token-file tokens --state-dir served-claims";
        let service = Served::start(site.command("rollcall").args(flags.split(' ')));
        service.await_states(&["up", "up", "drained", "down"]);

        // Today's claims get other ids, which later requests must name.
        let mut todays_ids = BTreeMap::<String, String>::new();
        let steps: Vec<Step> = site.recorded("service.json");
        for mut exchange in steps.into_iter().flat_map(|step| step.exchanges) {
            for (recorded, today) in &todays_ids {
                exchange.target = exchange.target.replace(recorded, today);
            }
            let response = match exchange.form {
                Form::Event => first_event(service.address, &exchange.target),
                _ => exchange.send_to(service.address),
            };
            if let Err(difference) = exchange.compare(&response) {
                panic!("{} {}: {difference}", exchange.line(), exchange.body);
            }
            todays_ids.extend(claim_id(&exchange.reply).zip(claim_id(&response.body)));
        }
    }
}

/// A request of today's client.
struct HeardRequest {
    head: String,
    body: String,
}

/// Stands in for a released service. It gives the recorded replies in their order.
struct ReleasedService {
    address: SocketAddr,
    requests: Receiver<HeardRequest>,
}

fn read_request(stream: &TcpStream) -> HeardRequest {
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader);
    let length = head
        .lines()
        .find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        })
        .unwrap_or(0);
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body).unwrap();
    HeardRequest { head, body }
}

/// Waits for a request. A route that was added after the release gets the release's refusal.
fn accept_known_request(listener: &TcpListener) -> (TcpStream, HeardRequest) {
    const REFUSAL: &str = r#"{"error":{"code":"no_route","message":"there is no such path"}}"#;
    loop {
        let (mut stream, _) = listener.accept().unwrap();
        let request = read_request(&stream);
        if !request.head.contains("/confirm HTTP/") {
            return (stream, request);
        }
        let length = REFUSAL.len();
        let head = format!("HTTP/1.1 404 \r\ncontent-length: {length}\r\nconnection: close");
        write!(stream, "{head}\r\n\r\n{REFUSAL}").unwrap();
    }
}

impl ReleasedService {
    fn start(exchanges: &[Exchange]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (heard, requests) = mpsc::channel();
        let exchanges = exchanges.to_vec();
        thread::spawn(move || {
            for exchange in exchanges {
                let (mut stream, request) = accept_known_request(&listener);
                heard.send(request).unwrap();
                let head = format!(
                    "HTTP/1.1 {} \r\ncontent-type: {}\r\ncontent-length: {}\r\nconnection: close",
                    exchange.status,
                    exchange.content_type,
                    exchange.reply.len()
                );
                write!(stream, "{head}\r\n\r\n{}", exchange.reply).unwrap();
            }
        });
        Self { address, requests }
    }

    /// Checks that the next request means what the recorded one did, to a released service.
    #[track_caller]
    fn assert_was_asked(&self, exchange: &Exchange) -> HeardRequest {
        let line = exchange.line();
        let request = self.requests.try_recv();
        let request = request.unwrap_or_else(|_| panic!("{line} was not asked"));
        assert!(
            request.head.starts_with(&format!("{line} ")),
            "{line} became {}",
            request.head
        );
        assert_same_fields(&exchange.body, &request.body);
        request
    }
}

/// Takes out what means nothing to a service: a null, a default policy or bound, and the hosts' order.
fn normalise(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null());
    fields.retain(|key, value| key != "policy" || value != "fastest");
    fields.retain(|key, value| key != "bound" || value != "compute");
    if let Some(Value::String(hosts)) = fields.get_mut("hosts") {
        let mut entries: Vec<&str> = hosts.split(',').collect();
        entries.sort_unstable();
        *hosts = entries.join(",");
    }
}

/// A released service refuses a key that it does not know, so a key may be added only as `null`.
#[track_caller]
fn assert_same_fields(recorded: &str, today: &str) {
    let comparison = Comparison {
        varying: &[".groups", ".machine", ".user"],
    };
    let mut recorded: Map<String, Value> = serde_json::from_str(recorded).unwrap_or_default();
    let mut today: Map<String, Value> = serde_json::from_str(today).unwrap_or_default();
    today.retain(|key, value| recorded.contains_key(key) || !value.is_null());
    for key in today.keys() {
        assert!(recorded.contains_key(key), "the release has no key '{key}'");
    }
    normalise(&mut recorded);
    normalise(&mut today);
    assert_eq!(recorded.len(), today.len(), "{recorded:?} became {today:?}");
    if let Err(difference) = comparison.trees(&recorded.into(), &today.into()) {
        panic!("a request: {difference}");
    }
}

#[test]
fn todays_client_asks_what_a_released_service_takes_and_reads_its_replies() {
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        for step in site.recorded::<Vec<Step>>("service.json") {
            let Some(mut command) = step.command else {
                continue;
            };
            let service = ReleasedService::start(&step.exchanges);
            command
                .variables
                .insert("ROLLCALL_FROM".into(), service.address.to_string());
            site.check(&command, Comparison::default());

            for exchange in &step.exchanges {
                let request = service.assert_was_asked(exchange);
                assert!(request.head.contains(&exchange.headers["authorization"]));
            }
        }
    }
}

/// A command renews only after many seconds, so this goes through the library.
#[tokio::test]
async fn todays_client_renews_a_claim_at_a_released_service() {
    for release in RELEASES {
        let steps: Vec<Step> = Site::new(release).recorded("service.json");
        let mut renewals: Vec<Exchange> =
            steps.into_iter().flat_map(|step| step.exchanges).collect();
        renewals.retain(|exchange| exchange.target.ends_with("/renew"));
        assert_eq!(
            renewals.len(),
            2,
            "one claim was unknown, and one was renewed"
        );

        let service = ReleasedService::start(&renewals);
        let client = Client::from_url(&service.address.to_string()).unwrap();
        for renewal in &renewals {
            let id = renewal.target.split('/').nth(3).unwrap();
            let is_held = client.claims().renew(id).await.unwrap();
            assert_eq!(is_held, renewal.status == 200);
            service.assert_was_asked(renewal);
        }
    }
}
