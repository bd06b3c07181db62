//! Gives each node of a job its snapshot, and settles those when the job is over.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use rollcall_launcher::{Cause, Pool, Route, SlotDirectory};
use rollcall_schemas::text::Bytes;
use rollcall_spool::{
    About, Fetched, FrozenTree, Leftovers, Readiness, Spool, SpoolError, TreePath,
};
use rollcall_support::lock;
use tokio::task::JoinSet;

use super::node_link::{LinkError, SpoolLink, TREE_TIMEOUT};
use super::results::{Destination, FetchReport};
use crate::event::{Event, Observer};

/// What is copied to a job's nodes, and what comes back.
#[derive(Debug)]
pub struct FilesPlan {
    pub job_id: String,
    pub job_name: Option<String>,
    /// The directory that is copied, or else the one in which the job runs on its nodes.
    pub directory: PathBuf,
    /// The most that is copied. It is `None` if the job runs without a copy.
    pub copy_limit: Option<Bytes>,
    /// Where in the copy the job starts.
    pub start_in: TreePath,
    pub destination: Destination,
}

/// The files of one job. Clones share them.
#[derive(Clone)]
pub struct JobFiles(Arc<Shared>);

struct Shared {
    plan: FilesPlan,
    tree: Option<FrozenTree>,
    snapshot_count: AtomicU32,
    /// By the names of the nodes. Whoever builds a node's snapshot holds the lock of its list.
    nodes: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Vec<NodeSnapshot>>>>>,
}

/// A node gets another one only if its link was lost, and it then joins the job again.
struct NodeSnapshot {
    name: String,
    about: About,
    readiness: Readiness,
    link: SpoolLink,
}

/// What has become of a job's results.
#[derive(Debug, Default)]
pub struct JobOutput {
    pub fetched: FetchReport,
    /// The results that stay on each node that has any.
    pub left: Vec<(String, Leftovers)>,
    /// The nodes that could not be asked what stays there.
    pub unasked: Vec<String>,
}

impl JobFiles {
    /// Freezes the directory, if the plan has it copied. This blocks.
    pub fn new(plan: FilesPlan) -> Result<Self, SpoolError> {
        let freeze = |limit| FrozenTree::of(&plan.directory, limit, &Spool::usual()?, &plan.job_id);
        let tree = plan.copy_limit.map(freeze).transpose()?;
        if tree
            .as_ref()
            .is_some_and(|tree| !tree.may_have_directory(&plan.start_in))
        {
            return Err(SpoolError::NoStartDirectory(plan.start_in));
        }
        Ok(Self(Arc::new(Shared {
            plan,
            tree,
            snapshot_count: AtomicU32::new(0),
            nodes: Mutex::default(),
        })))
    }

    pub fn plan(&self) -> &FilesPlan {
        &self.0.plan
    }

    /// The job's snapshot on a node, which is built if there is none. `is_alone` says that the job
    /// is no sweep, and has no other node.
    pub(crate) async fn snapshot_on(
        self,
        node: String,
        route: Route,
        pool: Pool,
        is_alone: bool,
        observer: Observer,
    ) -> Result<Readiness, (Cause, String)> {
        let snapshots = Arc::clone(lock(&self.0.nodes).entry(node.clone()).or_default());
        let mut snapshots = snapshots.lock().await;
        if let Some(last) = snapshots.last().filter(|last| last.link.is_open()) {
            return Ok(last.readiness.clone());
        }
        let about = self.about(node, is_alone);
        match self.build(&pool, &route, about, observer).await {
            Ok(snapshot) => {
                let readiness = snapshot.readiness.clone();
                snapshots.push(snapshot);
                Ok(readiness)
            }
            Err(error) => Err((error.cause, format!("its snapshot cannot be made: {error}"))),
        }
    }

    fn about(&self, node: String, is_alone: bool) -> About {
        let plan = self.plan();
        About {
            job_id: plan.job_id.clone(),
            job_name: plan.job_name.clone(),
            node,
            project: plan.directory.clone().into(),
            is_alone,
            fetch_paths: plan.destination.paths.clone(),
            outside: self.0.tree.is_none().then(|| plan.directory.clone().into()),
        }
    }

    async fn build(
        &self,
        pool: &Pool,
        route: &Route,
        about: About,
        observer: Observer,
    ) -> Result<NodeSnapshot, LinkError> {
        let number = self.0.snapshot_count.fetch_add(1, Ordering::Relaxed) + 1;
        let name = format!("{}-{number}", about.job_id);
        let mut link = SpoolLink::to_spool(pool, route).await?;

        let shared = Arc::clone(&self.0);
        let its_name = name.clone();
        let its_about = about.clone();
        let sync = move |spool: &mut rollcall_spool::NodeSpool| {
            let node = &its_about.node;
            let announce = |files, bytes| observer(Event::SendingFiles { node, files, bytes });
            spool.sync(&its_name, its_about.clone(), shared.tree.as_ref(), announce)
        };
        let readiness = link.call(TREE_TIMEOUT, sync).await?;
        Ok(NodeSnapshot {
            name,
            about,
            readiness,
            link,
        })
    }

    /// Where the job starts in a snapshot, unless it runs without a copy.
    pub(crate) fn directory_in(&self, snapshot: &Readiness) -> Option<PathBuf> {
        self.0.tree.as_ref()?;
        Some(self.plan().start_in.under(Path::new(&snapshot.tree)))
    }

    /// Where a sweep's tasks start in a snapshot. They share its tree unless results are fetched.
    pub(crate) fn slot_directory_in(&self, snapshot: Readiness) -> SlotDirectory {
        match self.directory_in(&snapshot) {
            None => SlotDirectory::Usual,
            Some(shared) if self.plan().destination.paths.is_empty() => {
                SlotDirectory::Shared(shared)
            }
            Some(_) => SlotDirectory::Own {
                snapshot: snapshot.snapshot.into(),
                inside: self.plan().start_in.as_path().into(),
            },
        }
    }

    /// Lets go of the snapshots without a word to their nodes, since the job goes on there.
    pub(crate) fn leave_to_node(&self) {
        lock(&self.0.nodes).clear();
    }

    /// Tells the nodes that the job is over. If `fetches`, its results are fetched first. It
    /// gives `None` if no node has a snapshot.
    pub async fn settle(&self, fetches: bool) -> Option<JobOutput> {
        let nodes = std::mem::take(&mut *lock(&self.0.nodes));
        let mut snapshots = Vec::new();
        for of_node in nodes.into_values() {
            snapshots.append(&mut *of_node.lock().await);
        }
        if snapshots.is_empty() {
            return None;
        }
        let abouts: Vec<_> = snapshots.iter().map(|snapshot| &snapshot.about).collect();
        let mut output = JobOutput {
            fetched: FetchReport::new(&abouts),
            ..JobOutput::default()
        };

        let destination = fetches.then_some(&self.plan().destination);
        let keeps_apart = output.fetched.folder.is_some();
        let mut settling = JoinSet::new();
        for snapshot in snapshots {
            settling.spawn(snapshot.settle(destination.cloned(), keeps_apart));
        }
        let mut settled = settling.join_all().await;
        settled.sort_by(|one, other| one.node.cmp(&other.node));
        for Settled {
            node,
            fetched,
            left,
        } in settled
        {
            if let Some(fetched) = fetched {
                output.fetched.add(&node, fetched);
            }
            match left {
                Ok(left) if left.files == 0 => {}
                Ok(left) => output.left.push((node, left)),
                Err(_) => output.unasked.push(node),
            }
        }
        Some(output)
    }
}

struct Settled {
    node: String,
    fetched: Option<Result<Fetched, LinkError>>,
    left: Result<Leftovers, LinkError>,
}

impl NodeSnapshot {
    async fn settle(mut self, destination: Option<Destination>, keeps_apart: bool) -> Settled {
        let mut fetched = None;
        if let Some(destination) = destination {
            let fetch = destination.fetch(&mut self.link, &self.name, &self.about, keeps_apart);
            fetched = Some(fetch.await);
        }
        Settled {
            fetched,
            left: self.link.call(TREE_TIMEOUT, |spool| spool.release()).await,
            node: self.about.node,
        }
    }
}
