//! A view that stays current: a connection to each node, over which the node reports by itself.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rollcall_schemas::model::Cluster;
use rollcall_schemas::{Section, Sections};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::connection::{Connection, resolve};
use crate::fault::Fault;
use crate::tracker::Tracker;
use crate::{Host, Options, descriptors};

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
    options: Options,
    runtime: Handle,
    members: Mutex<Members>,
}

#[derive(Debug, Default)]
struct Members {
    by_key: HashMap<(String, u16), Member>,
    added: u64,
}

#[derive(Debug)]
struct Member {
    order: u64,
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
        descriptors::raise_limit();
        Self { options, runtime: Handle::current(), members: Mutex::default() }
    }

    /// Starts to follow `host`, which is `unknown` until it answers. Returns false if it is followed already.
    pub fn add(&self, host: Host) -> bool {
        let mut members = lock(&self.members);
        let key = host.key();
        if members.by_key.contains_key(&key) {
            return false;
        }
        let tracker = Arc::new(Mutex::new(Tracker::new(&host)));
        let task =
            self.runtime.spawn(follow(host, self.options.clone(), Arc::clone(&tracker))).abort_handle();
        members.added += 1;
        let order = members.added;
        members.by_key.insert(key, Member { order, tracker, task });
        true
    }

    /// Stops following `host`. Returns false if it was not followed.
    pub fn remove(&self, host: &Host) -> bool {
        lock(&self.members).by_key.remove(&host.key()).is_some()
    }

    /// Every host as it is now, in the order in which they were added. It asks nobody.
    pub fn cluster(&self) -> Cluster {
        let members = lock(&self.members);
        let mut ordered: Vec<&Member> = members.by_key.values().collect();
        ordered.sort_unstable_by_key(|member| member.order);
        let (now, late_after) = (Instant::now().into_std(), self.options.late_after());
        Cluster::new(ordered.into_iter().map(|member| lock(&member.tracker).node(now, late_after)))
    }
}

async fn follow(host: Host, options: Options, tracker: Arc<Mutex<Tracker>>) {
    let mut failures = 0;
    loop {
        let mut answered_at = None;
        let Err(fault) = watch(&host, &options, &tracker, &mut answered_at).await;
        let least = if fault.needs_a_person() { RETRY_AFTER_REFUSED_LOGIN } else { Duration::ZERO };
        lock(&tracker).on_fault(fault);
        // A node that answers once and hangs up is failing too.
        let was_steady = answered_at.is_some_and(|at: Instant| at.elapsed() > LONGEST_RETRY);
        failures = if was_steady { 0 } else { failures + 1 };
        sleep(retry_delay(failures, fastrand::f64()).max(least)).await;
    }
}

/// Doubles with each failure. `jitter`, from 0 to 1, keeps nodes that failed together from returning together.
fn retry_delay(failures: u32, jitter: f64) -> Duration {
    (FIRST_RETRY * (1 << failures.min(8))).min(LONGEST_RETRY).mul_f64(0.5 + jitter / 2.0)
}

async fn watch(
    host: &Host,
    options: &Options,
    tracker: &Mutex<Tracker>,
    answered_at: &mut Option<Instant>,
) -> Result<Infallible, Fault> {
    // Boxed, or each node's task would keep room for a state that it is in only briefly.
    let mut connection = Box::pin(connect(host, options)).await?;
    let (mut patience, down_after) = (options.answer_time(host), options.down_after());
    let mut asks_capability = false;
    loop {
        let exchange = async {
            if asks_capability {
                connection.send("send capability\n").await;
            }
            connection.receive(options.max_reply_bytes()).await
        };
        match timeout(patience, exchange).await {
            Ok(document) => {
                let now = Instant::now();
                asks_capability = lock(tracker).on_document(document?, now.into_std());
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
        let opened = timeout(options.timeout, Connection::open(&addresses)).await;
        opened.map_err(|_| Fault::NoConnection(host.port(), options.timeout))??
    };
    let (first, seconds) = (options.sections(), options.interval.as_secs_f64());
    let later = first.without(Sections::of(&[Section::Identity, Section::Capability]));
    connection.send(&format!("off all\noff whitespace\non {later}\nsend {first}\nwatch {seconds}\n")).await;
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_to_a_limit_and_are_spread() {
        let delays_ms = |jitter| [0, 1, 2, 5, 1000].map(|failures| retry_delay(failures, jitter).as_millis());
        assert_eq!(delays_ms(1.0), [200, 400, 800, 5000, 5000]);
        assert_eq!(delays_ms(0.0), [100, 200, 400, 2500, 2500]);
    }
}
