//! Writes a collector's nodes to NATS.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rollcall_schemas::model::{Capability, Node, NodeState};

use super::steps::Engine;
use crate::error::Error;
use crate::inventory::UnlistedHosts;
use crate::nats::page::{
    Capabilities, NODES_BUCKET, NODES_PER_PAGE, PageId, States, VERSION, keys_of_collector,
    node_key,
};
use crate::nats::{Bucket, EXCHANGE_TIMEOUT, Nats, NatsError, ServerError, pack};
use crate::os::thread::run_blocking;
use crate::store::Store;

const MAX_NAME_BYTES: usize = 64;
/// How long a round of publishing waits for NATS to be reachable.
const REACH_TIMEOUT: Duration = EXCHANGE_TIMEOUT.saturating_mul(3);
const RETIRE_TIMEOUT: Duration = EXCHANGE_TIMEOUT.saturating_mul(5);

/// Why a collector's nodes cannot be published or removed.
#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// The collector's name cannot be part of a key.
    #[error("a collector's name has up to {MAX_NAME_BYTES} letters, digits, '-' and '_'")]
    BadName,
    /// The URL is not that of NATS servers.
    #[error(transparent)]
    BadUrl(NatsError),
    /// NATS has failed.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// The collector's own nodes cannot be had.
    #[error(transparent)]
    Survey(#[from] Error),
}

/// Writes the nodes of one collector to NATS, where [`Client::from_url`](crate::Client::from_url)
/// finds those of all collectors.
#[derive(Debug)]
pub struct Publisher {
    bucket: Bucket,
    name: String,
    /// What was last written to each page, or `None` where that write failed.
    sent: Vec<Option<SentPage>>,
    /// How many pages NATS has of this collector, if that is known.
    stored_pages: Option<usize>,
}

#[derive(Debug)]
struct SentPage {
    nodes: Vec<SentNode>,
    capability_revision: u64,
    state_revision: u64,
}

/// As much of a node as tells whether its capability must be written again.
#[derive(Debug)]
struct SentNode {
    name: String,
    port: Option<u32>,
    capability: Option<Arc<Capability>>,
}

impl Publisher {
    /// Makes a publisher, which connects when it is first used. `name` tells this collector from
    /// the others.
    pub fn new(url: &str, name: &str) -> Result<Self, PublishError> {
        let has_plain_bytes = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !has_plain_bytes || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(PublishError::BadName);
        }
        let nats = Nats::new(url).map_err(PublishError::BadUrl)?;
        Ok(Self {
            bucket: Bucket::new(nats, NODES_BUCKET),
            name: name.into(),
            sent: Vec::new(),
            stored_pages: None,
        })
    }

    /// A name for the collector that listens on `port` of this machine. Two collectors on one
    /// machine differ in their ports, and one that restarts keeps its name.
    pub fn default_name(port: u16) -> String {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        if port == 0 {
            // The system has yet to choose the port.
            format!("{host:.50}-p{}", std::process::id())
        } else {
            format!("{host:.50}-{port}")
        }
    }

    /// The claims and drains that all collectors of this NATS cluster share.
    pub fn store(&self) -> Store {
        Store::of_nats(Arc::clone(&self.bucket.nats))
    }

    /// Writes the nodes that `engine` has now. Call it at the engine's interval: after three
    /// intervals, readers take the nodes for `late`.
    pub async fn publish(&mut self, engine: &Engine) -> Result<(), PublishError> {
        // NATS is asked first, so that no view grows old while a connection is made.
        let stored_revision = self.stored_revision().await?;
        let sent_revision = self.sent_page(0).map(|page| page.state_revision);
        if stored_revision != sent_revision {
            // NATS has lost our pages, or another collector has overwritten them.
            self.sent.clear();
            self.stored_pages = None;
        }

        let options = &engine.options;
        let inventory = &engine.inventory;
        let cluster = inventory.nodes(options, UnlistedHosts::Omitted).await?;
        let written = self.write(&cluster.nodes, options.get_interval()).await;

        let nats = &self.bucket.nats;
        written.map_err(|cause| nats.failure(cause))?;
        if sent_revision.is_some() && stored_revision > sent_revision {
            return Err(nats.failure(NatsError::NameInUse(self.name.clone())).into());
        }
        Ok(())
    }

    /// Removes this collector's nodes, which would otherwise stay `late` for ever. Says whether it
    /// had any.
    pub async fn retire(self) -> Result<bool, PublishError> {
        let deadline = Instant::now() + RETIRE_TIMEOUT;
        let remove_all = || self.remove_pages_from(0);
        let removed_keys = self.bucket.nats.retry_until(deadline, remove_all).await?;
        Ok(removed_keys > 0)
    }

    /// The revision that NATS has of this collector's first page.
    async fn stored_revision(&self) -> Result<Option<u64>, ServerError> {
        let key = self.page_id(0).state_key();
        let deadline = Instant::now() + REACH_TIMEOUT;
        let get = || self.bucket.get(&key);
        let entry = self.bucket.nats.retry_until(deadline, get).await?;
        Ok(entry.map(|entry| entry.revision))
    }

    /// Writes all pages at once, and removes any that a longer host list has left behind.
    async fn write(&mut self, nodes: &[Node], interval: Duration) -> Result<(), NatsError> {
        let writes = nodes
            .chunks(NODES_PER_PAGE)
            .enumerate()
            .map(|(number, nodes)| self.write_page(number, nodes, interval));
        let outcomes = join_all(writes).await;

        let stored_before = self.stored_pages.take();
        let mut first_error = None;
        self.sent.clear();
        for outcome in outcomes {
            match outcome {
                Ok(page) => self.sent.push(Some(page)),
                Err(error) => {
                    self.sent.push(None);
                    first_error.get_or_insert(error);
                }
            }
        }
        if let Some(error) = first_error {
            return Err(error);
        }

        let page_count = self.sent.len();
        if stored_before != Some(page_count) {
            self.remove_pages_from(page_count).await?;
        }
        self.stored_pages = Some(page_count);
        Ok(())
    }

    async fn write_page(
        &self,
        number: usize,
        nodes: &[Node],
        interval: Duration,
    ) -> Result<SentPage, NatsError> {
        let id = self.page_id(number);
        let capability_revision = match self.sent_page(number) {
            Some(sent) if sent.has_capabilities_of(nodes) => sent.capability_revision,
            _ => {
                let key = id.capability_key();
                self.put(&key, nodes.to_vec(), pack_capabilities).await?
            }
        };

        let mut states = nodes.to_vec();
        for node in &mut states {
            node.capability = None;
            // Each reader decides for itself which node is local.
            node.local = None;
            // Processes are not published, so neither is who runs what.
            node.hide_holders();
        }
        let pack_states = move |nodes: &[Node]| {
            pack(&States {
                version: VERSION,
                interval_s: interval.as_secs_f64(),
                capability_revision,
                nodes: nodes.into(),
            })
        };
        let state_revision = self.put(&id.state_key(), states, pack_states).await?;

        Ok(SentPage {
            nodes: nodes.iter().map(SentNode::of).collect(),
            capability_revision,
            state_revision,
        })
    }

    /// Packs `nodes` on a thread, writes them under `key`, and returns the revision.
    async fn put(
        &self,
        key: &str,
        mut nodes: Vec<Node>,
        pack_page: impl Fn(&[Node]) -> Vec<u8> + Send + 'static,
    ) -> Result<u64, NatsError> {
        let max_bytes = self.bucket.nats.max_value_bytes();
        let value = run_blocking(move || pack_to_fit(&mut nodes, max_bytes, pack_page)).await?;
        self.bucket.put(key, value).await
    }

    /// Removes the pages from the number `first` on, and returns how many keys they had.
    async fn remove_pages_from(&self, first: usize) -> Result<usize, NatsError> {
        let kept_numbers: HashSet<_> = (0..first).map(|number| number.to_string()).collect();
        let mut surplus = self.bucket.keys(&keys_of_collector(&self.name)).await?;
        surplus.retain(|key| {
            let number = key.rsplit('.').next().unwrap_or_default();
            !kept_numbers.contains(number)
        });
        for key in surplus.iter().rev() {
            self.bucket.remove(key).await?;
        }
        Ok(surplus.len())
    }

    fn page_id(&self, number: usize) -> PageId {
        PageId {
            collector: self.name.clone(),
            number,
        }
    }

    fn sent_page(&self, number: usize) -> Option<&SentPage> {
        self.sent.get(number)?.as_ref()
    }
}

impl SentPage {
    fn has_capabilities_of(&self, nodes: &[Node]) -> bool {
        let mut pairs = self.nodes.iter().zip(nodes);
        self.nodes.len() == nodes.len() && pairs.all(|(sent, node)| sent.is_current(node))
    }
}

impl SentNode {
    fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            port: node.port,
            capability: node.capability.clone(),
        }
    }

    /// A live view keeps one allocation for a capability until that changes, so it is enough to
    /// compare addresses.
    fn is_current(&self, node: &Node) -> bool {
        self.name == node.name
            && self.port == node.port
            && self.capability.as_ref().map(Arc::as_ptr)
                == node.capability.as_ref().map(Arc::as_ptr)
    }
}

fn pack_capabilities(nodes: &[Node]) -> Vec<u8> {
    let nodes = nodes
        .iter()
        .filter_map(|node| Some((node_key(node), node.capability.clone()?)))
        .collect();
    pack(&Capabilities {
        version: VERSION,
        nodes,
    })
}

/// Packs a page. If it is too large, each node that takes more than its share is cut down to its
/// name, so that a huge report costs only its own node.
fn pack_to_fit(
    nodes: &mut [Node],
    max_bytes: usize,
    pack_page: impl Fn(&[Node]) -> Vec<u8>,
) -> Vec<u8> {
    let packed = pack_page(nodes);
    if packed.len() <= max_bytes {
        return packed;
    }

    let share_bytes = max_bytes / nodes.len().max(1);
    for node in nodes.iter_mut() {
        if pack(node).len() > share_bytes {
            *node = Node::with(|bare| {
                bare.name = node.name.clone();
                bare.port = node.port;
                bare.state = NodeState::Unknown;
                bare.reason = Some("its report is too large for NATS".into());
            });
        }
    }
    pack_page(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node with a host name of random letters, which gzip cannot shrink much.
    fn node_of_size(bytes: usize) -> Node {
        let mut rng = fastrand::Rng::with_seed(1);
        Node::with(|node| {
            node.state = NodeState::Up;
            node.hostname = Some((0..bytes).map(|_| rng.alphanumeric()).collect());
        })
    }

    #[test]
    fn a_node_with_a_huge_report_costs_only_itself() {
        let mut nodes = [10, 100_000, 10].map(node_of_size);
        let packed = pack_to_fit(&mut nodes, 10_000, |nodes| pack(&nodes));
        assert!(packed.len() < 10_000);
        assert_eq!(
            nodes.map(|node| node.state),
            [NodeState::Up, NodeState::Unknown, NodeState::Up]
        );
    }
}
