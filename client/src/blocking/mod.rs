//! A client for programs without an async runtime.
//!
//! ```
//! use rollcall_client::blocking::Client;
//!
//! // For other nodes, write Client::open("n[01-16]").
//! let client = Client::new(rollcall_client::Client::this_machine())?;
//! for node in client.survey()?.nodes {
//!     println!("{} is {}, with {:?} free cores", node.name, node.state, node.free_cores());
//! }
//! # Ok::<(), rollcall_client::Error>(())
//! ```

mod claim;
mod worker;

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_support::lock;

pub use self::claim::Claim;
use self::worker::Worker;
use crate::each::{Sweep, SweepReport};
use crate::model::Cluster;
use crate::run::{Job, Launcher, Signal, Signals};
use crate::store::Lease;
use crate::{Error, HostList, Placement, Request};

/// A [`Client`](crate::Client) whose methods wait for their answers.
///
/// It works on a thread of its own, and many threads can share it. It does not survive a fork.
pub struct Client {
    inner: Mutex<crate::Client>,
    worker: Arc<Worker>,
    is_interrupted: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Client {
    /// Wraps an async client, with all its settings.
    pub fn new(client: crate::Client) -> Result<Self, Error> {
        Ok(Self {
            inner: Mutex::new(client),
            worker: Arc::new(Worker::start()?),
            is_interrupted: Box::new(|| false),
        })
    }

    /// Opens a node set or a URL, like [`Client::open`](crate::Client::open).
    pub fn open(nodes: &str) -> Result<Self, Error> {
        Self::new(crate::Client::open(nodes)?)
    }

    /// Keeps a view of the nodes current, so that the client answers at once. This returns when
    /// each node has answered or failed.
    pub fn live(self) -> Result<Self, Error> {
        let live = self.call(|client| async { client.live().map_err(Error::System) })?;
        *lock(&self.inner) = live;
        self.wait_for_first_answers()?;
        Ok(self)
    }

    /// Calls `is_interrupted` ten times a second while a call waits, on the caller's thread. If it
    /// returns true, the call ends with [`Error::Interrupted`].
    pub fn interruptible(self, is_interrupted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_interrupted: Box::new(is_interrupted),
            ..self
        }
    }

    /// Changes the settings for later calls, as in `client.adjust(|client| client.wait(minute))`.
    pub fn adjust(&self, change: impl FnOnce(crate::Client) -> crate::Client) {
        let mut inner = lock(&self.inner);
        *inner = change(inner.clone());
    }

    /// Sets [`Options::all_timeouts`](crate::Options::all_timeouts). A live client connects anew
    /// with those timeouts.
    pub fn set_timeout(&self, time: Duration) -> Result<(), Error> {
        self.adjust(|client| client.adjust(|options| options.all_timeouts(time)));
        let hosts = match lock(&self.inner).engine.inventory.live_view() {
            Some(view) => view.hosts(),
            None => return Ok(()),
        };
        let reconnected = self.call(|mut client| async move {
            let engine = &mut client.engine;
            let started = engine.inventory.start_live_view(hosts, &engine.options);
            started.map_err(Error::System)?;
            Ok(client)
        })?;
        *lock(&self.inner) = reconnected;
        self.wait_for_first_answers()
    }

    /// Like [`Client::add_hosts`](crate::Client::add_hosts). A live client returns when the new
    /// hosts have answered or failed.
    pub fn add_hosts(&self, hosts: &HostList) -> Result<(), Error> {
        self.worker.refuse_if_forked()?;
        lock(&self.inner).add_hosts(hosts)?;
        self.wait_for_first_answers()
    }

    /// Like [`Client::remove_hosts`](crate::Client::remove_hosts).
    pub fn remove_hosts(&self, hosts: &HostList) -> Result<(), Error> {
        self.worker.refuse_if_forked()?;
        lock(&self.inner).remove_hosts(hosts)
    }

    /// Like [`Client::survey`](crate::Client::survey).
    pub fn survey(&self) -> Result<Cluster, Error> {
        self.call(|client| async move { client.survey().await })
    }

    /// Like [`Client::map`](crate::Client::map).
    pub fn map(&self, request: &Request) -> Result<Placement, Error> {
        let request = request.clone();
        self.call(|client| async move { client.map(&request).await })
    }

    /// Maps and claims in one step. With [`Lease::for_a_job`], the claim ends at most a minute
    /// after this process does.
    pub fn claim(&self, request: &Request, lease: Lease) -> Result<Claim, Error> {
        let request = request.clone();
        let worker = Arc::clone(&self.worker);
        let lease_time = lease.time;
        let (placement, granted, store) = self.call(|client| async move {
            let (placement, granted) = client.claim(&request, lease).await?;
            Ok((placement, granted, client.claims().clone()))
        })?;
        Ok(Claim::hold(granted, placement, lease_time, store, worker))
    }

    /// Like [`Client::each`](crate::Client::each), for `job`.
    ///
    /// If the call is [interrupted](Client::interruptible), the tasks are stopped as by Ctrl-C. It
    /// ends with [`Error::Interrupted`] once they are gone.
    pub fn each(&self, request: &Request, job: Job, sweep: Sweep) -> Result<SweepReport, Error> {
        self.worker.refuse_if_forked()?;
        let client = lock(&self.inner).clone();
        let request = request.clone();
        let (signals, send_signal) = Signals::by_hand();
        let sweeping = async move {
            let mut launcher = Launcher::new(job, signals).map_err(Error::System)?;
            Ok(client.each(&request, &mut launcher, sweep).await)
        };

        let was_interrupted = Cell::new(false);
        let pass_on_interrupt = || {
            if !was_interrupted.get() && (self.is_interrupted)() {
                was_interrupted.set(true);
                send_signal(Signal::INT);
            }
            false
        };
        let report = self.worker.run(sweeping, &pass_on_interrupt)?;
        if was_interrupted.get() {
            return Err(Error::Interrupted);
        }
        report
    }

    /// Runs `work` on the worker with a clone of the async client, so that no lock is held
    /// meanwhile.
    fn call<T, F>(&self, work: impl FnOnce(crate::Client) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.worker.refuse_if_forked()?;
        let client = lock(&self.inner).clone();
        self.worker.run(work(client), &self.is_interrupted)?
    }

    /// Waits until each node of a live view has answered or failed.
    fn wait_for_first_answers(&self) -> Result<(), Error> {
        self.call(|client| async move {
            if let Some(view) = client.engine.inventory.live_view() {
                view.first_answers().await;
            }
            Ok(())
        })
    }
}
