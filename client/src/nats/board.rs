//! Reads the nodes of all collectors from NATS.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use rollcall_schemas::model::{Cluster, Node, NodeState};

use super::page::{self, BUCKET, Capabilities, States, VERSION};
use super::{Bucket, Nats, unpack};
use crate::aside::aside;

const PATIENCE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;

/// A collector's name, and the page's number.
type Place = (String, u32);

#[derive(Clone)]
struct Page {
    /// With its time, since revisions start again in a bucket that is made anew.
    revision: (u64, f64),
    nodes: Arc<[Node]>,
    capabilities: (u64, Arc<Capabilities>),
    late_after: Duration,
    /// How old it was by the store's clock, and when that was by ours.
    age: (Duration, Instant),
}

pub(crate) struct Board {
    bucket: Bucket,
    pages: Mutex<Option<BTreeMap<Place, Page>>>,
    is_kept_fresh: AtomicBool,
}

impl Board {
    pub(crate) fn new(nats: Arc<Nats>) -> Arc<Self> {
        Arc::new(Self {
            bucket: Bucket::new(nats, BUCKET),
            pages: Mutex::default(),
            is_kept_fresh: false.into(),
        })
    }

    fn pages(&self) -> MutexGuard<'_, Option<BTreeMap<Place, Page>>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A page that cannot be read stands as one node, so that it is not missed.
    fn unreadable(collector: &str, cause: String) -> States {
        let node = Node::with(|node| {
            (node.name, node.reason) = (
                collector.into(),
                Some(format!("this collector's nodes {cause}")),
            )
        });
        States {
            version: VERSION,
            interval_s: 86_400.0,
            revision: 0,
            nodes: vec![node],
        }
    }

    async fn read_page(&self, place: Place) -> Result<Option<(Place, Page)>, String> {
        let (collector, number) = place.clone();
        let old = self
            .pages()
            .as_ref()
            .and_then(|pages| pages.get(&place).cloned());
        let entry = self
            .bucket
            .get(&format!("state.{collector}.{number}"))
            .await?;
        let Some(entry) = entry.filter(|entry| !entry.value.is_empty()) else {
            return Ok(None);
        };
        if let Some(old) = old
            .clone()
            .filter(|old| old.revision == (entry.revision, entry.stored_s))
        {
            return Ok(Some((place, old)));
        }
        let age = (
            Duration::try_from_secs_f64(self.bucket.now_s().await? - entry.stored_s)
                .unwrap_or_default(),
            Instant::now(),
        );
        let states = aside(PATIENCE, move || unpack::<States>(&entry.value, VERSION))
            .await
            .ok_or("no thread could be started")?;
        let mut states = states.unwrap_or_else(|cause| Self::unreadable(&collector, cause));
        let capabilities = match old
            .map(|old| old.capabilities)
            .filter(|(revision, _)| *revision == states.revision)
        {
            Some(known) => known,
            None => {
                let stored = self
                    .bucket
                    .get(&format!("capability.{collector}.{number}"))
                    .await?;
                let read = move || {
                    stored.and_then(|it| {
                        Some((it.revision, Arc::new(unpack(&it.value, VERSION).ok()?)))
                    })
                };
                aside(PATIENCE, read).await.flatten().unwrap_or_default()
            }
        };
        states
            .nodes
            .iter_mut()
            .for_each(|node| node.capability = capabilities.1.nodes.get(&page::key(node)).cloned());
        let late_after = Duration::try_from_secs_f64(3.0 * states.interval_s)
            .unwrap_or_default()
            .max(Duration::from_secs(3));
        Ok(Some((
            place,
            Page {
                revision: (entry.revision, entry.stored_s),
                nodes: states.nodes.into(),
                capabilities,
                late_after,
                age,
            },
        )))
    }

    async fn refresh(&self) -> Result<(), String> {
        let place = |key: String| {
            let (collector, number) = key.strip_prefix("state.")?.split_once('.')?;
            Some((collector.to_owned(), number.parse().ok()?))
        };
        let places: Vec<Place> = self
            .bucket
            .keys("state.>")
            .await?
            .into_iter()
            .filter_map(place)
            .collect();
        let reads = futures_util::stream::iter(places)
            .map(|place| self.read_page(place))
            .buffer_unordered(AT_ONCE);
        let pages: Vec<_> = reads.try_collect().await?;
        *self.pages() = Some(pages.into_iter().flatten().collect());
        Ok(())
    }

    /// Reads twice in each `interval`, until the board is dropped. What cannot be read stays, and grows late.
    pub(crate) fn keep_fresh(self: &Arc<Self>, interval: Duration) {
        let board = Arc::downgrade(self);
        if !self.is_kept_fresh.swap(true, Ordering::Relaxed) {
            tokio::spawn(async move {
                while let Some(board) = board.upgrade() {
                    let _ = tokio::time::timeout(PATIENCE, board.refresh()).await;
                    drop(board);
                    tokio::time::sleep(interval.min(Duration::from_secs(2)) / 2).await;
                }
            });
        }
    }

    pub(crate) async fn cluster(&self) -> Result<Cluster, String> {
        if !self.is_kept_fresh.load(Ordering::Relaxed) || self.pages().is_none() {
            self.bucket
                .nats
                .persist(Instant::now() + PATIENCE, || self.refresh())
                .await?;
        }
        let (pages, mut nodes) = (self.pages().clone().unwrap_or_default(), Vec::new());
        for ((collector, _), page) in &pages {
            let age = page.age.0.saturating_add(page.age.1.elapsed());
            nodes.extend(page.nodes.iter().cloned().map(|mut node| {
                node.age_ms = node
                    .age_ms
                    .map(|own| own.saturating_add(age.as_millis() as u64));
                if age > page.late_after {
                    (node.state, node.reason) = (
                        NodeState::Late,
                        Some(format!("its collector {collector} is silent")),
                    );
                }
                node
            }));
        }
        // Of two collectors that list a node, one may not reach it.
        let mut known: HashSet<_> = nodes
            .iter()
            .filter(|node| node.machine().is_some())
            .map(page::key)
            .collect();
        nodes.retain(|node| node.machine().is_some() || known.insert(page::key(node)));
        nodes
            .iter_mut()
            .zip(0..)
            .for_each(|(node, place)| node.place = Some(place));
        Ok(Cluster::new(nodes))
    }
}
