//! The stream of changes to the nodes' states and findings, as server-sent events.
//!
//! A subscriber holds only the snapshot that it was last sent. When it can take more, it gets the
//! difference to the newest snapshot, so nothing queues.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use rollcall_client::api::Refusal;
use rollcall_client::engine::{Caller, Engine};
use rollcall_schemas::model::{Cluster, NodeFinding, NodeState};
use rollcall_schemas::{Layout, write_json};
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::reply::{Answer, Reply};

const MAX_SUBSCRIBERS: usize = 128;
/// The pause between surveys is this many times as long as a survey took, within the bounds below.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// After this long without news, a subscriber is sent an empty comment. That finds subscribers that
/// have gone, and keeps proxies from closing the others.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEP_ALIVE_COMMENT: &[u8] = b":\n\n";

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct NodeId {
    name: String,
    port: Option<u32>,
}

#[derive(Serialize)]
struct NodeStatus {
    state: NodeState,
    reason: Option<String>,
    /// Those that do not only repeat the state.
    findings: Vec<NodeFinding>,
}

impl PartialEq for NodeStatus {
    /// The figures in a finding's message move all the time, which is no news.
    fn eq(&self, other: &Self) -> bool {
        self.state == other.state && self.reason == other.reason && self.kinds().eq(other.kinds())
    }
}

impl NodeStatus {
    fn kinds(&self) -> impl Iterator<Item = &str> {
        self.findings.iter().map(|finding| finding.kind.as_str())
    }
}

/// The state of every node at one moment.
type Snapshot = Arc<BTreeMap<NodeId, NodeStatus>>;

/// The data of one event.
#[derive(Default, Serialize)]
struct Changes<'a> {
    nodes: Vec<ChangedNode<'a>>,
    removed: Vec<&'a NodeId>,
}

#[derive(Serialize)]
struct ChangedNode<'a> {
    #[serde(flatten)]
    id: &'a NodeId,
    #[serde(flatten)]
    status: &'a NodeStatus,
}

/// The newest snapshot, and those who follow it.
#[derive(Default)]
pub(crate) struct Events {
    /// `None` while nobody listens.
    newest: watch::Sender<Option<Snapshot>>,
    subscribed: Notify,
}

impl Events {
    pub(crate) fn subscribers(&self) -> usize {
        self.newest.receiver_count()
    }

    /// Keeps the snapshot current while there are subscribers, and sleeps while there are none.
    pub(crate) async fn follow(&self, engine: &Engine) -> Infallible {
        loop {
            if self.subscribers() == 0 {
                self.newest.send_replace(None);
                self.subscribed.notified().await;
            }
            let start = Instant::now();
            let newest = self.newest.clone();
            let update = move |cluster| send_if_changed(&newest, cluster);
            // After a failure, the last snapshot stands until the next turn.
            let _ = engine.survey_on_thread(Caller::anonymous(), update).await;
            let pause = (start.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
            tokio::time::sleep(pause).await;
        }
    }

    /// A reply that streams events until its client leaves.
    pub(crate) fn subscribe(&self) -> Answer {
        if self.subscribers() >= MAX_SUBSCRIBERS {
            return Err(Refusal::busy(format!(
                "the service has its limit of {MAX_SUBSCRIBERS} subscribers"
            )));
        }
        let subscriber = Subscriber {
            newest: self.newest.subscribe(),
            sent: None,
        };
        self.subscribed.notify_one();

        let frames = futures_util::stream::unfold(subscriber, |mut subscriber| async {
            let text = subscriber.next_text().await?;
            Some((Ok(Frame::data(Bytes::from(text))), subscriber))
        });
        let body = StreamBody::new(frames).boxed_unsync();
        Ok(Reply::stream("text/event-stream", body))
    }
}

struct Subscriber {
    newest: watch::Receiver<Option<Snapshot>>,
    sent: Option<Snapshot>,
}

impl Subscriber {
    /// Waits for the next event or keep-alive comment. Returns `None` when the service has ended.
    async fn next_text(&mut self) -> Option<Vec<u8>> {
        let sent = self.sent.as_ref();
        let news = self.newest.wait_for(|newest| match (newest, sent) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(newest), Some(sent)) => !Arc::ptr_eq(newest, sent),
        });
        let newest = match tokio::time::timeout(KEEP_ALIVE_INTERVAL, news).await {
            Ok(newest) => newest.ok()?.clone()?,
            Err(_) => return Some(KEEP_ALIVE_COMMENT.to_vec()),
        };
        let text = event_text(sent, &newest);
        self.sent = Some(newest);
        Some(text)
    }
}

/// Wakes the subscribers, if the states in `cluster` differ from the `newest` snapshot.
fn send_if_changed(newest: &watch::Sender<Option<Snapshot>>, cluster: Cluster) {
    let snapshot = Some(snapshot_of(cluster));
    let has_changed = *newest.borrow() != snapshot;
    if has_changed {
        newest.send_replace(snapshot);
    }
}

fn snapshot_of(cluster: Cluster) -> Snapshot {
    let entries = cluster.nodes.into_iter().map(|mut node| {
        node.findings
            .retain(|finding| finding.kind != node.state.as_str());
        let id = NodeId {
            name: node.name,
            port: node.port,
        };
        let status = NodeStatus {
            state: node.state,
            reason: node.reason,
            findings: node.findings,
        };
        (id, status)
    });
    Arc::new(entries.collect())
}

/// The event that takes a subscriber from `old` to `new`. The first event has all nodes.
fn event_text(old: Option<&Snapshot>, new: &Snapshot) -> Vec<u8> {
    let mut changes = Changes::default();
    for (id, status) in new.iter() {
        if old.and_then(|old| old.get(id)) != Some(status) {
            changes.nodes.push(ChangedNode { id, status });
        }
    }
    if let Some(old) = old {
        changes.removed = old.keys().filter(|id| !new.contains_key(id)).collect();
    }

    let kind = if old.is_some() { "changes" } else { "all" };
    let mut text = format!("event: {kind}\ndata: ").into_bytes();
    // Every key is a string, so this cannot fail.
    let _ = write_json(&changes, Layout::Compact, &mut text);
    text.push(b'\n');
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::reply::Body;

    fn cluster(states: &[(&str, &str)]) -> Cluster {
        let mut xml = String::from("<cluster>");
        for (name, state) in states {
            xml += &format!("<node name='{name}' state='{state}'/>");
        }
        xml += "</cluster>";
        Cluster::from_xml(xml.as_bytes()).unwrap()
    }

    async fn next_event(body: &mut Body) -> String {
        let frame = body.frame().await.unwrap().unwrap();
        String::from_utf8(frame.into_data().unwrap().into()).unwrap()
    }

    #[tokio::test]
    async fn a_subscriber_that_has_missed_changes_gets_only_the_newest_state() {
        let events = Events::default();
        let mut body = events.subscribe().unwrap().into_response().into_body();
        send_if_changed(
            &events.newest,
            cluster(&[("a", "up"), ("b", "up"), ("c", "up")]),
        );
        assert!(next_event(&mut body).await.starts_with("event: all\n"));

        for state in ["late", "up", "down"] {
            send_if_changed(&events.newest, cluster(&[("a", "up"), ("b", state)]));
        }
        let event = next_event(&mut body).await;
        let data = event.strip_prefix("event: changes\ndata: ").unwrap();
        let expected = json!({
            "nodes": [{"name": "b", "port": null, "state": "down", "reason": null, "findings": []}],
            "removed": [{"name": "c", "port": null}],
        });
        assert_eq!(serde_json::from_str::<Value>(data).unwrap(), expected);
    }
}
