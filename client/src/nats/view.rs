//! Reads the nodes of all collectors from NATS.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use rollcall_schemas::model::{Node, NodeState};
use rollcall_schemas::shared::{NameSieve, SharedNode};
use rollcall_support::lock;

use super::bucket::{Bucket, Entry};
use super::connection::Nats;
use super::error::{NatsError, ServerError};
use super::packing::{UnpackError, unpack};
use super::page::{ALL_STATE_KEYS, Capabilities, NODES_BUCKET, PageId, States, VERSION, node_key};
use crate::os::thread::run_blocking_within;
use crate::weighing::weigh_if_unmarked;

/// How long it may take to read all pages.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest pause between two reads of a view that is kept fresh.
const MAX_REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// A view that is kept fresh does not fetch a page again until this share of its collector's interval
/// has passed, or the maximum.
const CURRENT_SHARE_OF_INTERVAL: f64 = 0.9;
const MAX_CURRENT_FOR: Duration = Duration::from_secs(10);
const CONCURRENT_READS: usize = 8;
/// A page is late once its collector has missed this many writes, but never before the minimum.
const MISSED_WRITES: f64 = 3.0;
const MIN_LATE_AFTER: Duration = Duration::from_secs(3);

/// The nodes of all collectors, as they were last read.
pub(crate) struct NatsView {
    bucket: Bucket,
    /// Each page is replaced as soon as it is read, so that no two whole views are held at once,
    /// and a read that is cut short has not been in vain.
    pages: Mutex<BTreeMap<PageId, Page>>,
    /// Whether all pages have been read once.
    is_whole: AtomicBool,
    is_kept_fresh: AtomicBool,
    /// Held while the pages are read, so that no slower read puts older ones back.
    reading: tokio::sync::Mutex<()>,
}

/// One page of nodes, with their capabilities filled in.
#[derive(Clone)]
struct Page {
    revision: u64,
    /// When the page was written, by the store's clock.
    stored_s: f64,
    nodes: Arc<[SharedNode]>,
    capabilities: StoredCapabilities,
    /// The age before which its collector will not have written the page again.
    current_for: Duration,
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
            is_whole: AtomicBool::new(false),
            is_kept_fresh: AtomicBool::new(false),
            reading: tokio::sync::Mutex::default(),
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

    pub(crate) fn is_kept_fresh(&self) -> bool {
        self.is_kept_fresh.load(Ordering::Relaxed)
    }

    /// The nodes of all collectors. They are read first, unless the view is kept fresh.
    pub(crate) async fn nodes(&self) -> Result<Vec<SharedNode>, ServerError> {
        if !self.is_ready() {
            let deadline = Instant::now() + REFRESH_TIMEOUT;
            let read = || self.read_unless_ready();
            self.nats().retry_until(deadline, read).await?;
        }

        let pages = lock(&self.pages).clone();
        let mut nodes = Vec::with_capacity(pages.values().map(|page| page.nodes.len()).sum());
        for (id, page) in &pages {
            page.append_nodes(&id.collector, &mut nodes);
        }
        remove_unreached_twins(&mut nodes);
        for (node, place) in nodes.iter_mut().zip(0..) {
            node.set_place(place);
        }
        Ok(nodes)
    }

    /// Whether the pages serve as they are.
    fn is_ready(&self) -> bool {
        self.is_kept_fresh() && self.is_whole.load(Ordering::Relaxed)
    }

    async fn read_unless_ready(&self) -> Result<(), NatsError> {
        let _turn = self.reading.lock().await;
        // The read that had the turn before may have made the view whole.
        if self.is_ready() {
            return Ok(());
        }
        self.read_pages().await
    }

    async fn refresh(&self) -> Result<(), NatsError> {
        let _turn = self.reading.lock().await;
        self.read_pages().await
    }

    async fn read_pages(&self) -> Result<(), NatsError> {
        let keys = self.bucket.keys(ALL_STATE_KEYS).await?;
        let stored: BTreeSet<_> = keys
            .iter()
            .filter_map(|key| PageId::of_state_key(key))
            .collect();
        futures_util::stream::iter(self.due_pages(&stored))
            .map(|id| self.read_page(id))
            .buffer_unordered(CONCURRENT_READS)
            .try_collect::<()>()
            .await?;
        // This comes last, since the nodes of a page that is gone may have moved to another.
        lock(&self.pages).retain(|id, _| stored.contains(id));
        self.is_whole.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Those of the `stored` pages that may have changed. A collector's pages are due together,
    /// since its nodes move between them.
    fn due_pages(&self, stored: &BTreeSet<PageId>) -> Vec<PageId> {
        let pages = lock(&self.pages);
        let is_current = |id: &PageId| {
            self.is_kept_fresh()
                && stored.contains(id)
                && pages.get(id).is_some_and(Page::is_current)
        };
        let due_collectors: HashSet<&str> = stored
            .iter()
            .chain(pages.keys())
            .filter(|id| !is_current(id))
            .map(|id| id.collector.as_str())
            .collect();

        let mut due = Vec::from_iter(stored.iter().cloned());
        due.retain(|id| due_collectors.contains(id.collector.as_str()));
        // Where a round is cut short, the next starts with the pages that it did not unpack.
        due.sort_by_cached_key(|id| pages.get(id).map(|page| page.read_at));
        due
    }

    /// Reads one page. What has not changed since the last read is not unpacked again.
    async fn read_page(&self, id: PageId) -> Result<(), NatsError> {
        let known = self.known_page(&id);
        let Some(entry) = self.bucket.get(&id.state_key()).await? else {
            // It has been removed since the keys were listed, which the next round sees.
            return Ok(());
        };
        if entry.value.is_empty() {
            lock(&self.pages).remove(&id);
            return Ok(());
        }
        if !known
            .as_ref()
            .is_some_and(|page| page.was_read_from(&entry))
        {
            let page = self.unpack_page(&id, entry, known.as_ref()).await?;
            // `known` frees the old nodes, once the lock is released.
            lock(&self.pages).insert(id, page);
        }
        Ok(())
    }

    fn known_page(&self, id: &PageId) -> Option<Page> {
        lock(&self.pages).get(id).cloned()
    }

    async fn unpack_page(
        &self,
        id: &PageId,
        entry: Entry,
        older: Option<&Page>,
    ) -> Result<Page, NatsError> {
        let age_s = self.bucket.now_s().await? - entry.stored_s;
        let read_at = Instant::now();

        let packed = entry.value;
        let states = run_blocking_within(REFRESH_TIMEOUT, move || unpack(&packed, VERSION))
            .await
            .ok_or(NatsError::NoThread)?
            .unwrap_or_else(|error| unreadable_page(&id.collector, &error));

        let capabilities = match older {
            Some(older) if older.capabilities.revision == states.capability_revision => {
                older.capabilities.clone()
            }
            _ => self.read_capabilities(id).await?,
        };
        let nodes = states.nodes.into_iter().map(|mut node| {
            node.capability = capabilities.page.nodes.get(&node_key(&node)).cloned();
            SharedNode::new(node, weigh_if_unmarked)
        });

        let current_for = seconds_or_zero(CURRENT_SHARE_OF_INTERVAL * states.interval_s);
        let late_after = seconds_or_zero(MISSED_WRITES * states.interval_s);
        Ok(Page {
            revision: entry.revision,
            stored_s: entry.stored_s,
            nodes: nodes.collect(),
            capabilities,
            current_for: current_for.min(MAX_CURRENT_FOR),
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
        let unpack = move || unpack(&packed, VERSION).map(|page: Capabilities| page.compacted());
        match run_blocking_within(REFRESH_TIMEOUT, unpack).await {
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

    fn age(&self) -> Duration {
        self.age_when_read.saturating_add(self.read_at.elapsed())
    }

    fn is_current(&self) -> bool {
        self.age() < self.current_for
    }

    /// Appends the page's nodes, each older by the age of the page.
    fn append_nodes(&self, collector: &str, nodes: &mut Vec<SharedNode>) {
        let age = self.age();
        for node in self.nodes.iter() {
            let mut node = node.clone();
            node.add_age(age.as_millis() as u64);
            if age > self.late_after {
                node.change(weigh_if_unmarked, |node| {
                    node.state = NodeState::Late;
                    node.reason = Some(format!("its collector {collector} is silent"));
                });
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
fn remove_unreached_twins(nodes: &mut Vec<SharedNode>) {
    let is_reached = |node: &SharedNode| node.machine_key().is_some();
    let unreached = nodes.iter().filter(|node| !is_reached(node));
    let unreached_names: NameSieve = unreached.map(|node| &node.node().name).collect();
    let mut listed: HashSet<_> = nodes
        .iter()
        .filter(|node| is_reached(node) && node.may_be_among(&unreached_names))
        .map(|node| node_key(node.node()))
        .collect();
    nodes.retain(|node| is_reached(node) || listed.insert(node_key(node.node())));
}

/// A time from the store may be negative, or no number at all.
fn seconds_or_zero(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
