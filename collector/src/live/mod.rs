//! A view that stays current: a connection to each node, over which the node reports by itself.

mod extras;
mod follow;

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use indexmap::map::Entry;
use rollcall_schemas::Sections;
use rollcall_schemas::model::Cluster;
use rollcall_schemas::shared::{SharedNode, copy_all};
use rollcall_support::lock;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use self::extras::Extras;
use self::follow::{Subscription, follow};
use crate::hosts::{Host, HostKey, HostList};
use crate::options::Options;
use crate::tracker::Tracker;

/// The longest that a caller waits for sections which nodes have only just been asked to report.
const LONGEST_WAIT_FOR_EXTRAS: Duration = Duration::from_secs(5);

/// The state of a changing set of hosts. Dropping it closes every connection.
///
/// ```
/// use rollcall_collector::{LiveView, Options};
///
/// # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
/// let view = LiveView::new(Options::default());
/// # let silent_node = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let entry = silent_node.local_addr()?.to_string();
/// view.add(entry.parse()?); // such as "127.0.0.1:7887"
/// assert_eq!(view.cluster().nodes[0].name, "127.0.0.1");
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct LiveView {
    subscription: Arc<Subscription>,
    runtime: Handle,
    /// In the order of the host list.
    members: Mutex<IndexMap<HostKey, Member>>,
    /// The view's own thread, if it has one, ends when this is dropped.
    _thread_guard: Option<oneshot::Sender<()>>,
}

/// A host that is being followed. Dropping it closes the connection.
#[derive(Debug)]
struct Member {
    host: Host,
    tracker: Arc<Mutex<Tracker>>,
    task: AbortHandle,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl LiveView {
    /// A view of no hosts. It must be made inside a tokio runtime, and can then be used from any
    /// thread.
    pub fn new(options: Options) -> Self {
        Self::on_runtime(Handle::current(), options)
    }

    /// As [`LiveView::new`], with a thread of its own. The caller needs no runtime, and one that it
    /// has is not held up by thousands of reports.
    pub fn on_own_thread(options: Options) -> io::Result<Self> {
        let (thread_guard, guard_dropped) = oneshot::channel();
        let mut view = Self::on_runtime(spawn_runtime(guard_dropped)?, options);
        view._thread_guard = Some(thread_guard);
        Ok(view)
    }

    fn on_runtime(runtime: Handle, options: Options) -> Self {
        rollcall_support::os::raise_descriptor_limit();
        let extras = Extras::new();
        Self {
            subscription: Arc::new(Subscription { options, extras }),
            runtime,
            members: Mutex::default(),
            _thread_guard: None,
        }
    }

    /// Starts to follow `host`, which is `unknown` until it answers. Returns false if it is
    /// followed already.
    pub fn add(&self, host: Host) -> bool {
        let members = &mut *lock(&self.members);
        let Entry::Vacant(entry) = members.entry(host.key()) else {
            return false;
        };
        entry.insert(self.start_following(host));
        true
    }

    /// Stops following `host`. Returns false if it was not followed.
    pub fn remove(&self, host: &Host) -> bool {
        lock(&self.members).shift_remove(&host.key()).is_some()
    }

    /// Follows just these hosts, in this order. A host whose entry is unchanged keeps its
    /// connection.
    pub fn replace(&self, hosts: &HostList) {
        let members = &mut *lock(&self.members);
        let mut former = std::mem::take(members);
        for host in hosts.iter() {
            let member = match former.swap_remove(&host.key()) {
                Some(member) if member.host == *host => member,
                _ => self.start_following(host.clone()),
            };
            members.insert(host.key(), member);
        }
    }

    /// The hosts that the view follows, in order.
    pub fn hosts(&self) -> HostList {
        let members = lock(&self.members);
        members.values().map(|member| member.host.clone()).collect()
    }

    /// Waits until each host has answered or failed once.
    pub async fn first_answers(&self) {
        while self.any_tracker(Tracker::awaits_first_outcome) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Every host as it is now, in the order in which they were added. It asks nobody.
    pub fn cluster(&self) -> Cluster {
        copy_all(&self.snapshot(self.subscription.options.sections()))
    }

    /// As [`LiveView::cluster`], with the processes, mounts or clocks that `options` ask for.
    ///
    /// Nodes report those from then on, until nobody has asked for a minute. The first caller to
    /// ask waits for them, for at most 5 s.
    pub async fn cluster_with(&self, options: &Options) -> Cluster {
        copy_all(&self.shared_nodes(options).await)
    }

    /// As [`LiveView::cluster_with`], without copying the nodes. A machine that the host list has
    /// under two names is here twice.
    #[doc(hidden)]
    pub async fn shared_nodes(&self, options: &Options) -> Vec<SharedNode> {
        let sections = options.sections();
        if let Some(wanted_since) = self.subscription.extras.want(sections) {
            // A node's task learns of the wish only after that node's next report.
            let next_report = self.subscription.options.interval + Duration::from_secs(1);
            let longest_wait = next_report.min(LONGEST_WAIT_FOR_EXTRAS);
            while wanted_since.elapsed() < longest_wait
                && self.any_tracker(|tracker| tracker.awaits_extras(sections))
            {
                sleep(Duration::from_millis(50)).await;
            }
        }
        self.snapshot(sections)
    }

    fn start_following(&self, host: Host) -> Member {
        let tracker = Tracker::weighed_by(&host, self.subscription.options.weigh);
        let tracker = Arc::new(Mutex::new(tracker));
        let subscription = Arc::clone(&self.subscription);
        let following = follow(host.clone(), subscription, Arc::clone(&tracker));
        Member {
            host,
            tracker,
            task: self.runtime.spawn(following).abort_handle(),
        }
    }

    fn any_tracker(&self, test: impl Fn(&Tracker) -> bool) -> bool {
        let members = lock(&self.members);
        let mut all = members.values();
        all.any(|member| test(&lock(&member.tracker)))
    }

    /// The nodes as they are now, with processes and mounts only if `sections` has them.
    fn snapshot(&self, sections: Sections) -> Vec<SharedNode> {
        let members = lock(&self.members);
        let now = Instant::now();
        let late_after = self.subscription.options.late_after();

        let mut nodes = Vec::with_capacity(members.len());
        for (member, place) in members.values().zip(0..) {
            let mut node = lock(&member.tracker).shared_node(now, late_after, sections);
            node.set_place(place);
            nodes.push(node);
        }
        nodes
    }
}

/// Starts a thread with a runtime, which runs until the sender of `stop` is dropped.
fn spawn_runtime(stop: oneshot::Receiver<()>) -> io::Result<Handle> {
    // The runtime is built on its own thread, because it must not be dropped inside another one,
    // as it would be here if the thread could not be started.
    let (handle_sender, handle) = mpsc::channel();
    let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = handle_sender.send(Ok(runtime.handle().clone()));
            let _ = runtime.block_on(stop);
        }
        Err(error) => {
            let _ = handle_sender.send(Err(error));
        }
    };
    std::thread::Builder::new()
        .name("collector".into())
        .spawn(run)?;
    handle.recv().map_err(io::Error::other)?
}
