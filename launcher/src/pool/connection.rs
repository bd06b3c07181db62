//! The one connection to a node, and the handles that are open on it.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rollcall_ssh::Channel;
use rollcall_support::lock;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::link::{HandleEvent, HandleKind, Link, LinkState, Listener, describe_silence};
use crate::base::clock::uptime;
use crate::wire::{HandleId, Heartbeat, Order, Request};

/// A node that has not been heard for this long has missed a beat.
const MISSED_BEAT: Duration = Duration::from_secs(2);

/// A connection to an agent. Clones share it, and it closes when they and its handles are dropped.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Inner>);

/// A way to find a connection that does not keep it open.
#[derive(Default)]
pub(super) struct WeakConnection(Weak<Inner>);

impl WeakConnection {
    pub(super) fn upgrade(&self) -> Option<Connection> {
        self.0.upgrade().map(Connection)
    }
}

struct Inner {
    state: Arc<Mutex<LinkState>>,
    orders: UnboundedSender<Order>,
    link: AbortHandle,
    next_id: AtomicU64,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.link.abort();
    }
}

impl Connection {
    /// Takes over the channel to an agent that has just started, and any copies of its descriptors.
    pub(super) fn new(channel: Channel, descriptors: Vec<OwnedFd>, heartbeat: Heartbeat) -> Self {
        let (orders, to_send) = unbounded_channel();
        let _ = orders.send(Order::Hello(heartbeat));
        let state = Arc::new(Mutex::new(LinkState {
            descriptors: descriptors.into(),
            ..LinkState::default()
        }));
        let link = Link {
            state: Arc::clone(&state),
            heartbeat,
            echoes: orders.clone(),
        };
        Self(Arc::new(Inner {
            state,
            orders,
            link: tokio::spawn(link.carry(channel, to_send)).abort_handle(),
            next_id: AtomicU64::new(0),
        }))
    }

    /// Whether the agent takes new work.
    pub(super) fn is_usable(&self) -> bool {
        lock(&self.0.state).loss.is_none()
    }

    pub(super) fn downgrade(&self) -> WeakConnection {
        WeakConnection(Arc::downgrade(&self.0))
    }

    /// The descriptors with which another process can keep the link open after this one has died.
    pub(crate) fn descriptors(&self) -> Arc<[OwnedFd]> {
        Arc::clone(&lock(&self.0.state).descriptors)
    }

    /// Opens a stream, a claim or a task by `request`. `tell` gets its events, and must not block.
    pub(crate) fn open(
        &self,
        kind: HandleKind,
        request: Request,
        mut tell: impl FnMut(HandleEvent) + Send + 'static,
    ) -> Handle {
        let sender = RequestSender {
            id: HandleId(self.0.next_id.fetch_add(1, Ordering::Relaxed)),
            orders: self.0.orders.clone(),
        };
        let mut state = lock(&self.0.state);
        if let Some(loss) = &state.loss {
            tell(HandleEvent::Lost(loss.clone()));
        } else {
            if !state.expects_beats() {
                state.heard_at = uptime();
            }
            let tell = Box::new(tell);
            state.listeners.insert(sender.id, Listener { kind, tell });
            sender.send(request);
        }
        let connection = self.clone();
        Handle { connection, sender }
    }

    /// Stops all tasks on the node. They and the claims then outlast any silence, until
    /// [`Connection::resume`].
    pub(crate) fn suspend(&self) {
        let mut state = lock(&self.0.state);
        state.is_suspended = true;
        state.has_suspended.send_replace(false);
        let _ = self.0.orders.send(Order::Suspend);
    }

    /// Whether the node has answered [`Connection::suspend`].
    pub(crate) fn has_suspended(&self) -> bool {
        *lock(&self.0.state).has_suspended.borrow()
    }

    /// Waits until the node has answered [`Connection::suspend`].
    pub(crate) async fn until_suspended(&self) {
        let mut answers = lock(&self.0.state).has_suspended.subscribe();
        let _ = answers.wait_for(|has_suspended| *has_suspended).await;
    }

    pub(crate) fn resume(&self) {
        let mut state = lock(&self.0.state);
        if std::mem::take(&mut state.is_suspended) {
            state.heard_at = uptime();
        }
        let _ = self.0.orders.send(Order::Resume);
    }

    /// Closes the connection to a node that is overdue with something, and tells its handles why.
    /// That is `complaint` if the node still beats.
    pub(crate) fn abandon(&self, complaint: &str) {
        self.0.link.abort();
        let mut state = lock(&self.0.state);
        let silence = uptime().saturating_sub(state.heard_at);
        if silence > MISSED_BEAT {
            state.lose(describe_silence(silence));
        } else {
            state.lose(complaint.into());
        }
    }
}

/// A stream, a claim or a task on a node. To drop this closes it there.
pub(crate) struct Handle {
    connection: Connection,
    sender: RequestSender,
}

impl Handle {
    pub(crate) fn id(&self) -> HandleId {
        self.sender.id
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn send(&self, request: Request) {
        self.sender.send(request);
    }

    pub(crate) fn sender(&self) -> RequestSender {
        self.sender.clone()
    }

    /// Whether the node may still have something open under this handle.
    pub(crate) fn is_open(&self) -> bool {
        lock(&self.connection.0.state)
            .listeners
            .contains_key(&self.id())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let listener = lock(&self.connection.0.state).listeners.remove(&self.id());
        if listener.is_some() {
            self.send(Request::Close);
        }
    }
}

/// Sends a handle's requests from any thread, without keeping the handle open.
#[derive(Debug, Clone)]
pub(crate) struct RequestSender {
    id: HandleId,
    orders: UnboundedSender<Order>,
}

impl RequestSender {
    /// If the connection has ended, the handle's owner hears of that by an event.
    pub(crate) fn send(&self, request: Request) {
        let _ = self.orders.send(Order::For(self.id, request));
    }
}
