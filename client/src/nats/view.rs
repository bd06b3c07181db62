//! Reads the nodes of all collectors from NATS.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use rollcall_schemas::model::{Cluster, Node, NodeState};
use rollcall_support::lock;

use super::bucket::{Bucket, Entry};
use super::connection::Nats;
use super::error::{NatsError, ServerError};
use super::packing::{UnpackError, unpack};
use super::page::{ALL_STATE_KEYS, Capabilities, NODES_BUCKET, PageId, States, VERSION, node_key};
use crate::os::thread::run_blocking_within;

/// How long it may take to read all pages.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest pause between two reads of a view that is kept fresh.
const MAX_REFRESH_PAUSE: Duration = Duration::from_secs(1);
const CONCURRENT_READS: usize = 8;
/// A page is late once its collector has missed this many writes, but never before the minimum.
const MISSED_WRITES: f64 = 3.0;
const MIN_LATE_AFTER: Duration = Duration::from_secs(3);

/// The nodes of all collectors, as they were last read.
pub(crate) struct NatsView {
    bucket: Bucket,
    /// `None` until the first read has succeeded.
    pages: Mutex<Option<BTreeMap<PageId, Page>>>,
    is_kept_fresh: AtomicBool,
}

/// One page of nodes, with their capabilities filled in.
#[derive(Clone)]
struct Page {
    revision: u64,
    /// When the page was written, by the store's clock.
    stored_s: f64,
    nodes: Arc<[Node]>,
    capabilities: StoredCapabilities,
    late_after: Duration,
    /// The page's age by the store's clock, at the moment `read_at` of ours.
    age_when_read: Duration,
    read_at: Instant,
}

#[derive(Clone, Default)]
struct StoredCapabilities {
    revision: u64,
    page: Arc<Capabilities>,
}

impl NatsView {
    pub(crate) fn new(nats: Arc<Nats>) -> Arc<Self> {
        Arc::new(Self {
            bucket: Bucket::new(nats, NODES_BUCKET),
            pages: Mutex::default(),
            is_kept_fresh: AtomicBool::new(false),
        })
    }

    pub(crate) fn nats(&self) -> &Arc<Nats> {
        &self.bucket.nats
    }

    /// Reads the pages twice in each `interval`, until the view is dropped. While they cannot be
    /// read, the old ones stay and grow late.
    pub(crate) fn keep_fresh(self: &Arc<Self>, interval: Duration) {
        if self.is_kept_fresh.swap(true, Ordering::Relaxed) {
            return;
        }
        let pause = (interval / 2).min(MAX_REFRESH_PAUSE);
        let weak = Arc::downgrade(self);
        tokio::spawn(async move {
            while let Some(view) = weak.upgrade() {
                let _ = tokio::time::timeout(REFRESH_TIMEOUT, view.refresh()).await;
                drop(view);
                tokio::time::sleep(pause).await;
            }
        });
    }

    /// The nodes of all collectors. They are read first, unless the view is kept fresh.
    pub(crate) async fn cluster(&self) -> Result<Cluster, ServerError> {
        let is_fresh = self.is_kept_fresh.load(Ordering::Relaxed) && lock(&self.pages).is_some();
        if !is_fresh {
            let deadline = Instant::now() + REFRESH_TIMEOUT;
            self.nats().retry_until(deadline, || self.refresh()).await?;
        }

        let pages = lock(&self.pages).clone().unwrap_or_default();
        let mut nodes = Vec::new();
        for (id, page) in &pages {
            page.append_nodes(&id.collector, &mut nodes);
        }
        remove_unreached_twins(&mut nodes);
        for (node, place) in nodes.iter_mut().zip(0..) {
            node.place = Some(place);
        }
        Ok(Cluster::new(nodes))
    }

    async fn refresh(&self) -> Result<(), NatsError> {
        let keys = self.bucket.keys(ALL_STATE_KEYS).await?;
        let ids: Vec<_> = keys
            .iter()
            .filter_map(|key| PageId::of_state_key(key))
            .collect();
        let pages: Vec<_> = futures_util::stream::iter(ids)
            .map(|id| self.read_page(id))
            .buffer_unordered(CONCURRENT_READS)
            .try_collect()
            .await?;
        *lock(&self.pages) = Some(pages.into_iter().flatten().collect());
        Ok(())
    }

    /// Reads one page, or returns `None` if it was removed. What has not changed since the last
    /// read is not unpacked again.
    async fn read_page(&self, id: PageId) -> Result<Option<(PageId, Page)>, NatsError> {
        let entry = match self.bucket.get(&id.state_key()).await? {
            Some(entry) if !entry.value.is_empty() => entry,
            _ => return Ok(None),
        };
        let page = match self.known_page(&id) {
            Some(known) if known.was_read_from(&entry) => known,
            known => self.unpack_page(&id, entry, known).await?,
        };
        Ok(Some((id, page)))
    }

    fn known_page(&self, id: &PageId) -> Option<Page> {
        lock(&self.pages).as_ref()?.get(id).cloned()
    }

    async fn unpack_page(
        &self,
        id: &PageId,
        entry: Entry,
        older: Option<Page>,
    ) -> Result<Page, NatsError> {
        let age_s = self.bucket.now_s().await? - entry.stored_s;
        let read_at = Instant::now();

        let packed = entry.value;
        let mut states = run_blocking_within(REFRESH_TIMEOUT, move || unpack(&packed, VERSION))
            .await
            .ok_or(NatsError::NoThread)?
            .unwrap_or_else(|error| unreadable_page(&id.collector, &error));

        let capabilities = match older {
            Some(older) if older.capabilities.revision == states.capability_revision => {
                older.capabilities
            }
            _ => self.read_capabilities(id).await?,
        };
        for node in &mut states.nodes {
            node.capability = capabilities.page.nodes.get(&node_key(node)).cloned();
        }

        let late_after = seconds_or_zero(MISSED_WRITES * states.interval_s);
        Ok(Page {
            revision: entry.revision,
            stored_s: entry.stored_s,
            nodes: states.nodes.into(),
            capabilities,
            late_after: late_after.max(MIN_LATE_AFTER),
            age_when_read: seconds_or_zero(age_s),
            read_at,
        })
    }

    /// A page of capabilities that is missing or damaged counts as empty.
    async fn read_capabilities(&self, id: &PageId) -> Result<StoredCapabilities, NatsError> {
        let Some(entry) = self.bucket.get(&id.capability_key()).await? else {
            return Ok(StoredCapabilities::default());
        };
        let packed = entry.value;
        match run_blocking_within(REFRESH_TIMEOUT, move || unpack(&packed, VERSION)).await {
            Some(Ok(page)) => Ok(StoredCapabilities {
                revision: entry.revision,
                page: Arc::new(page),
            }),
            Some(Err(_)) | None => Ok(StoredCapabilities::default()),
        }
    }
}

impl Page {
    /// The time is compared too, since revisions start again in a bucket that is made anew.
    fn was_read_from(&self, entry: &Entry) -> bool {
        self.revision == entry.revision && self.stored_s == entry.stored_s
    }

    /// Appends the page's nodes, each older by the age of the page.
    fn append_nodes(&self, collector: &str, nodes: &mut Vec<Node>) {
        let age = self.age_when_read.saturating_add(self.read_at.elapsed());
        nodes.reserve(self.nodes.len());
        for node in self.nodes.iter() {
            let mut node = node.clone();
            if let Some(age_ms) = &mut node.age_ms {
                *age_ms = age_ms.saturating_add(age.as_millis() as u64);
            }
            if age > self.late_after {
                node.state = NodeState::Late;
                node.reason = Some(format!("its collector {collector} is silent"));
            }
            nodes.push(node);
        }
    }
}

/// Stands in for a page that cannot be read, as one node, so that the loss shows.
fn unreadable_page(collector: &str, error: &UnpackError) -> States {
    let node = Node::with(|node| {
        node.name = collector.into();
        node.reason = Some(format!("this collector's nodes {error}"));
    });
    States {
        version: VERSION,
        // The stand-in keeps its reason, and does not turn late.
        interval_s: 86_400.0,
        capability_revision: 0,
        nodes: vec![node],
    }
}

/// Two collectors may list one node. The entry of a collector that has not reached the node is
/// kept only if there is no other.
fn remove_unreached_twins(nodes: &mut Vec<Node>) {
    let mut listed: HashSet<_> = nodes
        .iter()
        .filter(|node| node.machine().is_some())
        .map(node_key)
        .collect();
    nodes.retain(|node| node.machine().is_some() || listed.insert(node_key(node)));
}

/// A time from the store may be negative, or no number at all.
fn seconds_or_zero(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
