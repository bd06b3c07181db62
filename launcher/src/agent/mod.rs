//! The node's end of the connection. It holds claims, runs tasks and serves byte streams, and it
//! ends them all when its caller is gone.

mod children;
mod claims;
mod lease;
mod link;
mod ports;
mod state;
mod streams;
mod task;
mod waiters;
mod workload;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

use self::link::Link;
use self::state::Agent;
use crate::base::clock::until;
use crate::base::signals::{PASSED_ON, Signals};
use crate::wire::Order;

/// How long the caller has for its first message.
const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves the caller on standard input and output, until that is gone and so are its tasks.
///
/// It takes over the process: its working directory, its signals and its children. It needs a tokio
/// runtime with one thread.
pub async fn serve_as_agent() -> io::Result<()> {
    // The program may have been started as /proc/self/exe, or as a copy that is named by its hash.
    let _ = nix::sys::prctl::set_name(c"rollcall");
    // A handler, unlike an ignored signal, is not inherited, so the ranks get the default actions.
    let mut signals = Signals::catching(PASSED_ON)?;
    let mut child_exits = signal(SignalKind::child())?;
    let mut link = Link::open()?;
    let Ok(Some(Order::Hello(heartbeat))) = timeout(HELLO_TIMEOUT, link.orders.recv()).await else {
        return Ok(());
    };

    let (event_sender, mut events) = unbounded_channel();
    let mut agent = Agent::new(heartbeat, link.notices.clone(), event_sender);
    let wake = Arc::clone(&agent.wake);
    loop {
        // Orders that have come together are taken together, which spares their bids many readings.
        while agent.has_caller()
            && let Ok(order) = link.orders.try_recv()
        {
            agent.on_order(order);
        }
        let due_at = agent.advance();
        if agent.is_finished() {
            break;
        }
        tokio::select! {
            order = link.orders.recv(), if agent.has_caller() => match order {
                Some(order) => agent.on_order(order),
                None => agent.lose_caller(),
            },
            Some(event) = events.recv() => agent.on_event(event),
            signal = signals.next() => agent.on_signal(signal),
            () = wake.notified() => {}
            _ = child_exits.recv() => {}
            () = until(Some(due_at)) => {}
        }
    }
    drop(agent);
    link.flush().await;
    Ok(())
}
