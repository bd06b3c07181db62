//! The stream of state changes. A subscriber holds only the states that it was last sent. When it can take more, it
//! gets the difference to the newest, so nothing queues.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use rollcall_client::model::{Cluster, NodeState};
use rollcall_schemas::{Layout, write_json};
use serde_json::json;
use tokio::sync::{Notify, watch};

use crate::reply::{Refusal, Reply};
use crate::service::Shared;

const MAX_SUBSCRIBERS: usize = 128;
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Finds subscribers that have gone, and keeps proxies from closing the others.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// By name and port.
type States = Arc<BTreeMap<(String, Option<u32>), (NodeState, Option<String>)>>;

#[derive(Default)]
pub(crate) struct Events {
    /// `None` while nobody listens.
    newest: watch::Sender<Option<States>>,
    subscribed: Notify,
}

fn states(cluster: Cluster) -> States {
    Arc::new(
        cluster
            .nodes
            .into_iter()
            .map(|node| ((node.name, node.port), (node.state, node.reason)))
            .collect(),
    )
}

fn event(old: Option<&States>, new: &States) -> Vec<u8> {
    let changed = new
        .iter()
        .filter(|(key, state)| old.is_none_or(|old| old.get(key) != Some(state)));
    let nodes = changed.map(|((name, port), (state, reason))| json!({"name": name, "port": port, "state": state, "reason": reason}));
    let removed = old
        .iter()
        .flat_map(|old| old.keys())
        .filter(|key| !new.contains_key(key));
    let removed = removed.map(|(name, port)| json!({"name": name, "port": port}));
    let mut text = format!(
        "event: {}\ndata: ",
        if old.is_some() { "changes" } else { "all" }
    )
    .into_bytes();
    let _ = write_json(
        &json!({"nodes": nodes.collect::<Vec<_>>(), "removed": removed.collect::<Vec<_>>()}),
        Layout::Compact,
        &mut text,
    );
    text.push(b'\n');
    text
}

pub(crate) async fn keep(shared: Arc<Shared>) -> Infallible {
    let Events { newest, subscribed } = &shared.events;
    loop {
        if newest.receiver_count() == 0 {
            newest.send_replace(None);
            subscribed.notified().await;
        }
        let started = tokio::time::Instant::now();
        if let Ok(now) = shared.client.survey().await.map(states).map(Some)
            && *newest.borrow() != now
        {
            newest.send_replace(now);
        }
        // At most a twentieth of the time, however many nodes there are.
        tokio::time::sleep((started.elapsed() * 20).clamp(LOOK_EVERY, LOOK_EVERY * 4)).await;
    }
}

impl Events {
    pub(crate) fn subscribers(&self) -> usize {
        self.newest.receiver_count()
    }

    pub(crate) fn subscribe(&self) -> Result<Reply, Refusal> {
        if self.subscribers() >= MAX_SUBSCRIBERS {
            return Err(Refusal::busy(&format!(
                "the service has its limit of {MAX_SUBSCRIBERS} subscribers"
            )));
        }
        let next = async |(mut newest, sent): (watch::Receiver<Option<States>>, Option<States>)| {
            let is_news = |now: &Option<States>| {
                now.as_ref()
                    .is_some_and(|now| sent.as_ref().is_none_or(|sent| !Arc::ptr_eq(sent, now)))
            };
            let now = match tokio::time::timeout(KEEP_ALIVE, newest.wait_for(is_news)).await {
                Ok(now) => now.ok()?.clone(),
                Err(_) => None,
            };
            let text = now
                .as_ref()
                .map_or(b":\n\n".into(), |now| event(sent.as_ref(), now));
            Some((Ok(Frame::data(Bytes::from(text))), (newest, now.or(sent))))
        };
        let stream = futures_util::stream::unfold((self.newest.subscribe(), None), next);
        self.subscribed.notify_one();
        Ok(Reply::stream(
            "text/event-stream",
            StreamBody::new(stream).boxed_unsync(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_subscriber_that_has_missed_changes_gets_only_the_newest_state() {
        let events = Events::default();
        let mut body = events.subscribe().unwrap().into_response().into_body();
        let mut next = async || {
            String::from_utf8(
                body.frame()
                    .await
                    .unwrap()
                    .unwrap()
                    .into_data()
                    .unwrap()
                    .into(),
            )
            .unwrap()
        };
        let set = |nodes: &str| {
            events.newest.send_replace(Some(states(
                Cluster::from_xml(format!("<cluster>{nodes}</cluster>").as_bytes()).unwrap(),
            )))
        };
        set("<node name='a' state='up'/><node name='b' state='up'/><node name='c' state='up'/>");
        assert!(next().await.starts_with("event: all\n"));
        ["late", "up", "down"].into_iter().for_each(|state| {
            drop(set(&format!(
                "<node name='a' state='up'/><node name='b' state='{state}'/>"
            )))
        });
        let changes: serde_json::Value =
            serde_json::from_str(next().await.strip_prefix("event: changes\ndata: ").unwrap())
                .unwrap();
        let expected = json!({"nodes": [{"name": "b", "port": null, "state": "down", "reason": null}], "removed": [{"name": "c", "port": null}]});
        assert_eq!(changes, expected);
    }
}
