//! The same questions, for a program without an async runtime.
//!
//! ```
//! use rollcall_client::blocking::Client;
//!
//! let client = Client::new(rollcall_client::Client::this_machine())?; // or Client::open("n[01-16]")
//! for node in client.survey()?.nodes {
//!     println!("{} is {}, with {:?} free cores", node.name, node.state, node.free_cores());
//! }
//! # Ok::<(), rollcall_client::Error>(())
//! ```

mod worker;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::AbortHandle;

use self::worker::Worker;
use crate::model::Cluster;
use crate::source::Source;
use crate::store::{Lease, Store};
use crate::{Error, HostList, Placement, Request};

/// A [`Client`](crate::Client) whose methods wait for their answers. It works on a thread of its own, and many threads
/// can share it. It does not survive a fork.
pub struct Client {
    client: Mutex<crate::Client>,
    worker: Arc<Worker>,
    is_interrupted: Box<dyn Fn() -> bool + Send + Sync>,
}

/// A claim that is renewed for as long as this lives. Dropping it releases the claim.
#[must_use = "dropping it releases the claim"]
pub struct Claim {
    id: String,
    placement: Placement,
    store: Store,
    worker: Arc<Worker>,
    /// `None` once it is released.
    renewal: Option<AbortHandle>,
    expires: watch::Receiver<Instant>,
}

/// A time as C and Python give it. Infinity is for ever.
#[doc(hidden)]
pub fn seconds(seconds: f64) -> Result<Duration, Error> {
    let time = Duration::try_from_secs_f64(seconds)
        .ok()
        .or((seconds > 0.0).then_some(Duration::MAX));
    time.ok_or_else(|| Error::Usage(format!("{seconds} is no number of seconds")))
}

impl Client {
    /// Asks as `client` is set up to.
    pub fn new(client: crate::Client) -> Result<Self, Error> {
        Ok(Self {
            client: Mutex::new(client),
            worker: Arc::new(Worker::start()?),
            is_interrupted: Box::new(|| false),
        })
    }

    /// As [`Client::open`](crate::Client::open).
    pub fn open(nodes: &str) -> Result<Self, Error> {
        Self::new(crate::Client::open(nodes)?)
    }

    /// Keeps a view of its nodes current, so that it answers at once. It returns when each node has answered or failed.
    pub fn live(self) -> Result<Self, Error> {
        let live = self.call(|client| async { client.live().map_err(Error::System) })?;
        *self.client() = live;
        self.await_first_answers().map(|()| self)
    }

    /// Asks `is_interrupted` ten times a second while a call waits, on the caller's thread. If it says so, the call ends
    /// with [`Error::Interrupted`].
    pub fn interruptible(self, is_interrupted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_interrupted: Box::new(is_interrupted),
            ..self
        }
    }

    /// Changes how later calls ask, as in `client.adjust(|it| it.wait(minute))`.
    pub fn adjust(&self, change: impl FnOnce(crate::Client) -> crate::Client) {
        let mut client = self.client();
        *client = change(client.clone());
    }

    /// Sets [`Options::all_timeouts`](crate::Options::all_timeouts). If it is live, it connects anew with those.
    pub fn set_timeout(&self, time: Duration) -> Result<(), Error> {
        self.adjust(|it| it.adjust(|options| options.all_timeouts(time)));
        let source = Arc::clone(&self.client().source);
        let Source::Live(view) = &*source else {
            return Ok(());
        };
        let source = Arc::new(Source::Daemons(view.hosts()));
        let live = self.call(|client| async move {
            crate::Client { source, ..client }
                .live()
                .map_err(Error::System)
        })?;
        *self.client() = live;
        self.await_first_answers()
    }

    fn client(&self) -> MutexGuard<'_, crate::Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        work: impl FnOnce(crate::Client) -> F,
    ) -> Result<T, Error> {
        self.worker.check()?;
        let client = self.client().clone();
        self.worker.run(work(client), &self.is_interrupted)?
    }

    fn await_first_answers(&self) -> Result<(), Error> {
        self.call(|client| async move {
            client.first_answers().await;
            Ok(())
        })
    }

    /// As [`Client::add_hosts`](crate::Client::add_hosts). If it is live, it returns when they have answered or failed.
    pub fn add_hosts(&self, hosts: &HostList) -> Result<(), Error> {
        self.worker.check()?;
        self.client().add_hosts(hosts)?;
        self.await_first_answers()
    }

    /// As [`Client::remove_hosts`](crate::Client::remove_hosts).
    pub fn remove_hosts(&self, hosts: &HostList) -> Result<(), Error> {
        self.worker.check()?;
        self.client().remove_hosts(hosts)
    }

    /// As [`Client::survey`](crate::Client::survey).
    pub fn survey(&self) -> Result<Cluster, Error> {
        self.call(|client| async move { client.survey().await })
    }

    /// As [`Client::map`](crate::Client::map).
    pub fn map(&self, request: &Request) -> Result<Placement, Error> {
        let request = request.clone();
        self.call(|client| async move { client.map(&request).await })
    }

    /// Maps and claims in one step. With [`Lease::for_a_job`], the claim ends a minute after this process at the latest.
    pub fn claim(&self, request: &Request, lease: Lease) -> Result<Claim, Error> {
        let (request, lasts) = (request.clone(), lease.time);
        let (placement, claim, store) = self.call(|client| async move {
            let (placement, claim) = client.claim(&request, lease).await?;
            Ok((placement, claim, client.claims().clone()))
        })?;
        let (id, renewing) = (claim.id.clone(), store.clone());
        let (extend, expires) = watch::channel(Instant::now() + lasts);
        let hold = async move {
            renewing
                .hold_telling(&claim, |at| _ = extend.send(at + lasts))
                .await
        };
        let renewal = Some(self.worker.spawn(hold));
        Ok(Claim {
            id,
            placement,
            store,
            worker: Arc::clone(&self.worker),
            renewal,
            expires,
        })
    }
}

impl Claim {
    /// Its name in `rollcall claims`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What it holds.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// False once a renewal has found it gone, as when an admin has released it; and while it has expired, since none has
    /// succeeded. In a forked child it is not held.
    pub fn is_held(&self) -> bool {
        let is_renewed = || {
            self.renewal
                .as_ref()
                .is_some_and(|renewal| !renewal.is_finished())
        };
        self.worker.check().is_ok() && is_renewed() && Instant::now() < *self.expires.borrow()
    }

    /// Ends it now, and tells if that fails. It then expires by itself.
    pub fn release(mut self) -> Result<(), Error> {
        self.end()
    }

    fn end(&mut self) -> Result<(), Error> {
        let Some(renewal) = self.renewal.take() else {
            return Ok(());
        };
        // After a fork, it is still the parent's.
        if self.worker.check().is_err() {
            return Ok(());
        }
        renewal.abort();
        let (store, id) = (self.store.clone(), self.id.clone());
        Ok(self
            .worker
            .run(async move { store.release(&id).await.map(drop) }, &|| false)??)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
