//! Starts the service's listeners and background tasks, and keeps them running.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rollcall_client::engine::Engine;
use rollcall_tls::TlsError;
use tokio::task::JoinSet;

use crate::access::{TokenFileError, Tokens};
use crate::net::Listener;
use crate::settings::Settings;
use crate::state::State;
use crate::upkeep::{self, HostListSource};

/// Why the service cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The settings would open the service to everyone without saying so.
    #[error("listening on {0} needs an allow list: add --allow CIDR, or --allow any; or --tls DIR")]
    NoAllowList(SocketAddr),
    /// The address or the socket's path cannot be bound.
    #[error("cannot listen on {0}: {1}")]
    Listen(String, io::Error),
    /// The file of tokens is wrong.
    #[error(transparent)]
    Tokens(#[from] TokenFileError),
    /// The certificates are wrong.
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// A service that listens, and does not answer yet.
pub struct Service {
    state: Arc<State>,
    listeners: Vec<Listener>,
    /// Dropping the service ends these tasks.
    tasks: JoinSet<Infallible>,
}

impl Service {
    /// Binds the addresses of `settings`, to serve the nodes and the store of `engine`. Its view of
    /// the nodes should be live. This needs a tokio runtime.
    pub fn bind(engine: Engine, settings: Settings) -> Result<Self, StartError> {
        let tokens = match &settings.token_file {
            Some(path) => Tokens::read(path)?,
            None => Tokens::default(),
        };
        if let Some(tls) = &settings.tls {
            tls.load()?;
        }
        let listeners = bind_listeners(&settings)?;
        let state = Arc::new(State::new(engine, settings, tokens));

        let mut tasks = JoinSet::new();
        if let Some(path) = state.settings.token_file.clone() {
            tasks.spawn(upkeep::follow_tokens(Arc::clone(&state), path));
        }
        if let Some(slurm) = state.engine.inventory.slurm.clone() {
            slurm.leave_asking_to_caller();
            tasks.spawn(upkeep::poll_slurm(Arc::clone(&state), slurm));
        }
        state
            .engine
            .inventory
            .findings
            .leave_examining_to_caller(state.settings.doctor.clone());
        tasks.spawn(upkeep::keep_examining(Arc::clone(&state)));
        tasks.spawn({
            let state = Arc::clone(&state);
            async move { state.events.follow(&state.engine).await }
        });
        Ok(Self {
            state,
            listeners,
            tasks,
        })
    }

    /// The TCP addresses, with any port 0 filled in.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.listeners.iter().filter_map(Listener::address)
    }

    /// Takes the hosts from `source` again whenever one of its files has changed.
    pub fn follow(&mut self, source: impl HostListSource) {
        let state = Arc::clone(&self.state);
        let following = upkeep::follow_hosts(state, Arc::new(source));
        self.tasks.spawn(following);
    }

    /// Publishes the nodes to NATS, once in each `interval`.
    #[cfg(feature = "nats")]
    pub fn publish(
        &mut self,
        publisher: rollcall_client::engine::Publisher,
        interval: std::time::Duration,
    ) {
        let state = Arc::clone(&self.state);
        let publishing = upkeep::publish(state, publisher, interval);
        self.tasks.spawn(publishing);
    }

    /// Answers requests until this future is dropped.
    pub async fn serve(mut self) -> Infallible {
        for listener in self.listeners.drain(..) {
            self.tasks.spawn(listener.accept(Arc::clone(&self.state)));
        }
        std::future::pending().await
    }
}

fn bind_listeners(settings: &Settings) -> Result<Vec<Listener>, StartError> {
    if let Some(address) = settings.unguarded_address() {
        return Err(StartError::NoAllowList(address));
    }
    let mut listeners = Vec::new();
    for address in &settings.listen {
        let listener = Listener::tcp(*address)
            .map_err(|cause| StartError::Listen(address.to_string(), cause))?;
        listeners.push(listener);
    }
    if let Some(path) = &settings.socket {
        let listener = Listener::unix(path)
            .map_err(|cause| StartError::Listen(path.display().to_string(), cause))?;
        listeners.push(listener);
    }
    Ok(listeners)
}
