//! The task behind a connection. It sends the orders, hands each reply to its handle, answers the
//! beats, and notices when the node is lost.

use std::collections::HashMap;
use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_ssh::Channel;
use rollcall_support::lock;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;

use crate::base::clock::{Tick, Ticker, uptime};
use crate::wire::frame::{self, Garbled};
use crate::wire::{HandleId, Heartbeat, Notice, Order, Reply};

const READ_BYTES: usize = 4096;

/// What the owner of a handle is told.
#[derive(Debug)]
pub(crate) enum HandleEvent {
    Reply(Reply),
    /// The node has suspended its tasks.
    Suspended,
    /// The agent stops its tasks unasked. Their replies may still follow.
    Leaving(Loss),
    /// The connection has ended. Nothing follows, and the node's lease is running out.
    Lost(Loss),
}

#[derive(Debug, Clone)]
pub(crate) struct Loss {
    pub(crate) reason: String,
    /// When the node was last heard.
    pub(crate) heard_at: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandleKind {
    /// A claim or a task. While it is open, the node must beat.
    Leased,
    /// A byte stream or a question, whose owner has a timeout of its own.
    Passive,
}

/// The owner of a handle. Its function is called with the link's state locked, and must not block.
pub(super) struct Listener {
    pub(super) kind: HandleKind,
    pub(super) tell: Box<dyn FnMut(HandleEvent) + Send>,
}

/// What the link's task shares with the connection's users.
#[derive(Default)]
pub(super) struct LinkState {
    pub(super) listeners: HashMap<HandleId, Listener>,
    pub(super) heard_at: Duration,
    /// A suspended node does not beat.
    pub(super) is_suspended: bool,
    /// Whether the node has answered the last order to suspend.
    pub(super) has_suspended: watch::Sender<bool>,
    /// Why the agent takes no new work.
    pub(super) loss: Option<Loss>,
    /// Copies of the channel's descriptors, if the pool wants them, until the link ends.
    pub(super) descriptors: Arc<[OwnedFd]>,
}

impl LinkState {
    pub(super) fn expects_beats(&self) -> bool {
        let mut listeners = self.listeners.values();
        !self.is_suspended && listeners.any(|listener| listener.kind == HandleKind::Leased)
    }

    /// Tells every handle that the connection has ended.
    pub(super) fn lose(&mut self, reason: String) {
        let heard_at = self.heard_at;
        let loss = Loss { reason, heard_at };
        for (_, mut listener) in self.listeners.drain() {
            (listener.tell)(HandleEvent::Lost(loss.clone()));
        }
        self.loss.get_or_insert(loss);
        self.descriptors = Arc::default();
    }

    fn on_notice(&mut self, notice: Notice, orders: &UnboundedSender<Order>) {
        self.heard_at = uptime();
        match notice {
            Notice::Beat(time) => {
                let _ = orders.send(Order::Echo(time));
            }
            Notice::Suspended => {
                self.has_suspended.send_replace(true);
                for listener in self.listeners.values_mut() {
                    (listener.tell)(HandleEvent::Suspended);
                }
            }
            Notice::Leaving(reason) => {
                let heard_at = self.heard_at;
                let loss = self.loss.insert(Loss { reason, heard_at });
                for listener in self.listeners.values_mut() {
                    (listener.tell)(HandleEvent::Leaving(loss.clone()));
                }
            }
            Notice::For(id, reply) => {
                let is_last = matches!(reply, Reply::Closed);
                if let Some(listener) = self.listeners.get_mut(&id) {
                    (listener.tell)(HandleEvent::Reply(reply));
                }
                if is_last {
                    self.listeners.remove(&id);
                }
            }
        }
    }
}

pub(super) struct Link {
    pub(super) state: Arc<Mutex<LinkState>>,
    pub(super) heartbeat: Heartbeat,
    /// The link's own way into its queue of orders.
    pub(super) echoes: UnboundedSender<Order>,
}

impl Link {
    /// Carries the connection until it is lost. No echo is sent after that, so the node's lease
    /// runs from a beat that it sent before it was last heard.
    pub(super) async fn carry(self, mut channel: Channel, orders: UnboundedReceiver<Order>) {
        let (reader, writer) = tokio::io::split(&mut channel);
        let received = tokio::select! {
            never = send_orders(orders, writer) => match never {},
            silence = self.await_silence() => {
                return lock(&self.state).lose(describe_silence(silence));
            }
            received = self.receive_notices(reader) => received,
        };
        let reason = match received {
            Err(garbled) => garbled.to_string(),
            Ok(()) => match channel.last_words().await {
                Some(words) => format!("its link closed ({words})"),
                None => "its link closed".into(),
            },
        };
        lock(&self.state).lose(reason);
    }

    async fn receive_notices(&self, mut reader: impl AsyncRead + Unpin) -> Result<(), Garbled> {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while let Ok(1..) = reader.read_buf(&mut buffer).await {
            while let Some(notice) = frame::decode(&mut buffer)? {
                lock(&self.state).on_notice(notice, &self.echoes);
            }
        }
        Ok(())
    }

    /// Returns once the node has missed its beats for a whole lease, and says for how long.
    async fn await_silence(&self) -> Duration {
        let mut ticker = Ticker::new(self.heartbeat.period() / 2);
        loop {
            let tick = ticker.tick().await;
            let mut state = lock(&self.state);
            if tick == Tick::AfterAbsence {
                state.heard_at = uptime();
            }
            let silence = uptime().saturating_sub(state.heard_at);
            if silence > self.heartbeat.lease() && state.expects_beats() {
                return silence;
            }
        }
    }
}

pub(super) fn describe_silence(silence: Duration) -> String {
    format!("silent for {} s", silence.as_secs())
}

/// Orders that are ready together go out in one write. A failure shows to the reader, along with
/// its cause.
async fn send_orders(
    mut orders: UnboundedReceiver<Order>,
    mut writer: impl AsyncWrite + Unpin,
) -> Infallible {
    let mut batch = Vec::new();
    let mut bytes = Vec::new();
    while orders.recv_many(&mut batch, 64).await > 0 {
        for order in batch.drain(..) {
            let _ = frame::encode(&order, &mut bytes);
        }
        let _ = writer.write_all(&bytes).await;
        bytes.clear();
    }
    std::future::pending().await
}
