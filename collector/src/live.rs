//! A view that stays current: a connection to each node, over which the node reports by itself.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::Cluster;
use rollcall_schemas::{Section, Sections};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::connection::{Connection, resolve};
use crate::extras::{EXTRAS, Extras};
use crate::fault::Fault;
use crate::options::max_reply_bytes;
use crate::tracker::Tracker;
use crate::{Host, HostList, Options, descriptors};

/// These are not in the routine report.
const ONCE: Sections = Sections::of(&[Section::Identity, Section::Capability]);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Short enough that a cluster which restarts is whole again within seconds.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const RETRY_AFTER_REFUSED_LOGIN: Duration = Duration::from_secs(300);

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
    terms: Arc<Terms>,
    runtime: Handle,
    members: Mutex<Members>,
    /// The view's own thread ends with this.
    _thread: Option<oneshot::Sender<()>>,
}

/// What is asked of every node.
#[derive(Debug)]
struct Terms {
    options: Options,
    extras: Extras,
}

#[derive(Debug, Default)]
struct Members {
    by_key: HashMap<(String, u16), Member>,
    added: u64,
}

impl Members {
    fn in_order(&self) -> Vec<&Member> {
        let mut ordered: Vec<_> = self.by_key.values().collect();
        ordered.sort_unstable_by_key(|member| member.order);
        ordered
    }
}

#[derive(Debug)]
struct Member {
    order: u64,
    host: Host,
    tracker: Arc<Mutex<Tracker>>,
    task: AbortHandle,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl LiveView {
    /// A view of no hosts. It must be made inside a tokio runtime, and can then be used from any thread.
    pub fn new(options: Options) -> Self {
        Self::on(Handle::current(), options, None)
    }

    /// As [`LiveView::new`], with a thread of its own. It needs no runtime, and thousands of reports hold up none.
    pub fn on_own_thread(options: Options) -> io::Result<Self> {
        let ((keep, dropped), (tell, told)) =
            (oneshot::channel::<()>(), std::sync::mpsc::channel());
        std::thread::Builder::new()
            .name("collector".into())
            .spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                {
                    Ok(runtime) => drop(
                        tell.send(Ok(runtime.handle().clone()))
                            .map(|()| runtime.block_on(dropped)),
                    ),
                    Err(error) => drop(tell.send(Err(error))),
                }
            })?;
        Ok(Self::on(
            told.recv().map_err(io::Error::other)??,
            options,
            Some(keep),
        ))
    }

    fn on(runtime: Handle, options: Options, thread: Option<oneshot::Sender<()>>) -> Self {
        descriptors::raise_limit();
        let terms = Arc::new(Terms {
            options,
            extras: Extras::new(),
        });
        Self {
            terms,
            runtime,
            members: Mutex::default(),
            _thread: thread,
        }
    }

    fn member(&self, host: Host, order: u64) -> Member {
        let tracker = Arc::new(Mutex::new(Tracker::new(&host)));
        let task = self
            .runtime
            .spawn(follow(
                host.clone(),
                Arc::clone(&self.terms),
                Arc::clone(&tracker),
            ))
            .abort_handle();
        Member {
            order,
            host,
            tracker,
            task,
        }
    }

    /// Starts to follow `host`, which is `unknown` until it answers. Returns false if it is followed already.
    pub fn add(&self, host: Host) -> bool {
        let members = &mut *lock(&self.members);
        let Entry::Vacant(place) = members.by_key.entry(host.key()) else {
            return false;
        };
        members.added += 1;
        place.insert(self.member(host, members.added));
        true
    }

    /// Stops following `host`. Returns false if it was not followed.
    pub fn remove(&self, host: &Host) -> bool {
        lock(&self.members).by_key.remove(&host.key()).is_some()
    }

    /// Follows just these, in this order. A host whose entry is unchanged keeps its connection.
    pub fn replace(&self, hosts: &HostList) {
        let members = &mut *lock(&self.members);
        let mut old = std::mem::take(&mut members.by_key);
        for host in hosts.iter() {
            let kept = old
                .remove(&host.key())
                .filter(|member| member.host == *host);
            let mut member = kept.unwrap_or_else(|| self.member(host.clone(), 0));
            members.added += 1;
            member.order = members.added;
            members.by_key.insert(host.key(), member);
        }
    }

    /// The hosts that it follows, in order.
    pub fn hosts(&self) -> HostList {
        lock(&self.members)
            .in_order()
            .into_iter()
            .map(|member| member.host.clone())
            .collect()
    }

    /// Waits until each host has answered or failed once.
    pub async fn first_answers(&self) {
        while lock(&self.members)
            .by_key
            .values()
            .any(|member| lock(&member.tracker).is_new())
        {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Every host as it is now, in the order in which they were added. It asks nobody.
    pub fn cluster(&self) -> Cluster {
        self.snapshot(self.terms.options.sections())
    }

    /// As [`LiveView::cluster`], with the processes, mounts or clocks that `options` ask for. Nodes report those from
    /// now on, until nobody has asked for a minute. The first to ask waits for them, for at most 5 s.
    pub async fn cluster_with(&self, options: &Options) -> Cluster {
        let sections = options.sections();
        let patience =
            (self.terms.options.interval + Duration::from_secs(1)).min(Duration::from_secs(5));
        if let Some(since) = self.terms.extras.want(sections) {
            let have_come = || {
                lock(&self.members)
                    .by_key
                    .values()
                    .all(|member| lock(&member.tracker).has(sections))
            };
            while since.elapsed() < patience && !have_come() {
                sleep(Duration::from_millis(50)).await;
            }
        }
        self.snapshot(sections)
    }

    fn snapshot(&self, sections: Sections) -> Cluster {
        let members = lock(&self.members);
        let ordered = members.in_order();
        let (now, late_after) = (Instant::now().into_std(), self.terms.options.late_after());
        let mut machines = Vec::with_capacity(ordered.len());
        let node = |(member, place): (&Member, u32)| {
            let tracker = lock(&member.tracker);
            machines.extend(tracker.machine());
            let mut node = tracker.node(now, late_after);
            node.pids.take_if(|_| !sections.contains(Section::Pids));
            node.mounts.take_if(|_| !sections.contains(Section::Mounts));
            node.place = Some(place);
            node
        };
        let nodes: Vec<_> = ordered.into_iter().zip(0..).map(node).collect();
        machines.sort_unstable();
        let may_have_aliases = machines.windows(2).any(|pair| pair[0] == pair[1]);
        if may_have_aliases {
            Cluster::new(nodes)
        } else {
            Cluster::with(|cluster| cluster.nodes = nodes)
        }
    }
}

async fn follow(host: Host, terms: Arc<Terms>, tracker: Arc<Mutex<Tracker>>) {
    let mut failures = 0;
    loop {
        let mut answered_at = None;
        let Err(fault) = watch(&host, &terms, &tracker, &mut answered_at).await;
        let least = if fault.needs_a_person() {
            RETRY_AFTER_REFUSED_LOGIN
        } else {
            Duration::ZERO
        };
        lock(&tracker).on_fault(fault);
        // A node that answers once and hangs up is failing too.
        let was_steady = answered_at.is_some_and(|at: Instant| at.elapsed() > LONGEST_RETRY);
        failures = if was_steady { 0 } else { failures + 1 };
        sleep(retry_delay(failures, fastrand::f64()).max(least)).await;
    }
}

/// Doubles with each failure. `jitter`, from 0 to 1, keeps nodes that failed together from returning together.
fn retry_delay(failures: u32, jitter: f64) -> Duration {
    (FIRST_RETRY * (1 << failures.min(8)))
        .min(LONGEST_RETRY)
        .mul_f64(0.5 + jitter / 2.0)
}

async fn watch(
    host: &Host,
    Terms { options, extras }: &Terms,
    tracker: &Mutex<Tracker>,
    answered_at: &mut Option<Instant>,
) -> Result<Infallible, Fault> {
    // Boxed, or each node's task would keep room for a state that it is in only briefly.
    let mut connection = Box::pin(connect(host, options)).await?;
    let (mut patience, down_after) = (options.answer_time(host), options.down_after());
    let (mut asks_capability, always) = (false, options.sections());
    // A reply with a section that has just been switched off may still be on its way.
    let (mut on, mut ever_on) = (always, always);
    loop {
        let wanted = always.with(extras.wanted());
        ever_on = ever_on.with(wanted);
        let exchange = async {
            if asks_capability {
                connection.send("send capability\n").await;
            }
            if wanted != on {
                let later = wanted.without(ONCE);
                Box::pin(connection.send(&format!("off {EXTRAS}\non {later}\nsend\n"))).await;
                on = wanted;
            }
            connection.receive(max_reply_bytes(ever_on)).await
        };
        match timeout(patience, exchange).await {
            Ok(document) => {
                let (document, now, mut tracker) = (document?, Instant::now(), lock(tracker));
                if document.status.is_some() {
                    tracker.on_clock(&document, SystemTime::now);
                }
                asks_capability = tracker.on_document(document, now.into_std());
                answered_at.get_or_insert(now);
            }
            // A first answer that is overdue makes the node down for now, but is still welcome.
            Err(_) if patience < down_after => lock(tracker).on_fault(connection.silence(patience)),
            Err(_) => return Err(connection.silence(patience)),
        }
        patience = down_after;
    }
}

async fn connect(host: &Host, options: &Options) -> Result<Connection, Fault> {
    let mut connection = if host.is_ssh() {
        Box::pin(Connection::log_in(host, options.logins())).await?
    } else {
        let addresses = resolve(host, Instant::now() + options.down_after()).await?;
        Connection::open(host, &addresses, options, Instant::now() + options.timeout).await?
    };
    let (first, seconds) = (options.sections(), options.interval.as_secs_f64());
    let later = first.without(ONCE);
    connection
        .send(&format!(
            "off all\noff whitespace\non {later}\nsend {first}\nwatch {seconds}\n"
        ))
        .await;
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_to_a_limit_and_are_spread() {
        let delays_ms =
            |jitter| [0, 1, 2, 5, 1000].map(|failures| retry_delay(failures, jitter).as_millis());
        assert_eq!(delays_ms(1.0), [200, 400, 800, 5000, 5000]);
        assert_eq!(delays_ms(0.0), [100, 200, 400, 2500, 2500]);
    }
}
