//! Keeps surveying the nodes while a sweep runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rollcall_collector::{Host, HostList, Options};
use rollcall_mapper::Request;
use rollcall_schemas::model::{Node, NodeState};
use rollcall_support::Backoff;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};

use crate::engine::{Engine, Snapshot};
use crate::error::Error;
use crate::inventory::Source;

/// The pause between surveys while tasks wait for room.
const PAUSE: Duration = Duration::from_millis(500);
/// Otherwise a survey only has to notice drains and better room, and so many pauses pass.
const PAUSES_AT_EASE: u32 = 4;
/// The pauses between tries of a host that does not answer.
const ABSENT_PAUSES: Backoff =
    Backoff::new(Duration::from_secs(1), Duration::from_secs(30)).growth(1.2);

/// The surveys end when this is dropped.
pub(super) struct Surveys {
    snapshots: mpsc::Receiver<Result<Snapshot, Error>>,
    is_eager: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Surveys {
    pub(super) fn start(engine: Engine, request: Request) -> Self {
        let (sender, snapshots) = mpsc::channel(1);
        let is_eager = Arc::new(AtomicBool::new(true));
        let tasks_is_eager = Arc::clone(&is_eager);
        let task = tokio::spawn(async move {
            let mut surveyor = Surveyor::new(engine);
            while sender.send(surveyor.survey(&request).await).await.is_ok() {
                for _ in 0..PAUSES_AT_EASE {
                    tokio::time::sleep(PAUSE).await;
                    if tasks_is_eager.load(Ordering::Relaxed) {
                        break;
                    }
                }
            }
        });
        Self {
            snapshots,
            is_eager,
            task,
        }
    }

    pub(super) fn set_eager(&self, is_eager: bool) {
        self.is_eager.store(is_eager, Ordering::Relaxed);
    }

    /// The next survey's outcome. It is safe to cancel this and call it again.
    pub(super) async fn next(&mut self) -> Result<Snapshot, Error> {
        match self.snapshots.recv().await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Surveys {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) fn is_absent(node: &Node) -> bool {
    matches!(node.state, NodeState::Down | NodeState::Unknown)
}

/// A survey lasts as long as its slowest host does. So a host that does not answer is left out of
/// the surveys, and is tried by itself until it answers again.
struct Surveyor {
    engine: Engine,
    /// The hosts, if they are asked one by one. Each that is absent has what was last known of it.
    hosts: Vec<(Host, Option<Node>)>,
    /// Each ends with the index of a host that has come back.
    returns: JoinSet<usize>,
}

impl Surveyor {
    fn new(engine: Engine) -> Self {
        let hosts = match &*engine.inventory.source {
            Source::Daemons(hosts) => hosts.iter().map(|host| (host.clone(), None)).collect(),
            _ => Vec::new(),
        };
        Self {
            engine,
            hosts,
            returns: JoinSet::new(),
        }
    }

    async fn survey(&mut self, request: &Request) -> Result<Snapshot, Error> {
        if self.hosts.is_empty() {
            return self.engine.snapshot(request).await;
        }
        while let Some(Ok(index)) = self.returns.try_join_next() {
            self.hosts[index].1 = None;
        }
        let present: Vec<usize> = (0..self.hosts.len())
            .filter(|index| self.hosts[*index].1.is_none())
            .collect();
        let absent_nodes: Vec<Node> = self
            .hosts
            .iter()
            .filter_map(|(_, node)| node.clone())
            .collect();
        let hosts = present.iter().map(|index| self.hosts[*index].0.clone());
        self.engine.inventory.source = Arc::new(Source::Daemons(hosts.collect()));

        let mut snapshot = self.engine.snapshot(request).await?;
        for node in snapshot.nodes().iter().filter(|node| is_absent(node)) {
            if let Some(index) = node.place.and_then(|place| present.get(place as usize)) {
                let (host, last_known) = &mut self.hosts[*index];
                *last_known = Some(node.clone());
                let options = self.engine.options.clone();
                self.returns
                    .spawn(await_return(host.clone(), options, *index));
            }
        }
        snapshot.nodes_mut().extend(absent_nodes);
        Ok(snapshot)
    }
}

async fn await_return(host: Host, options: Options, index: usize) -> usize {
    let hosts = HostList::from_iter([host]);
    let mut pauses = ABSENT_PAUSES;
    loop {
        tokio::time::sleep(pauses.next_delay()).await;
        let cluster = Box::pin(rollcall_collector::survey(&hosts, &options)).await;
        if !cluster.nodes.iter().all(is_absent) {
            return index;
        }
    }
}
