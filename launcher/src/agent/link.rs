//! The agent's standard input and output. Threads carry them, so that a link which stands still
//! holds up nothing else.

use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::thread::Builder;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::os::blocking_file::BlockingFile;
use crate::wire::task::TaskNotice;
use crate::wire::{HandleId, Notice, Order, Reply, frame};

const READ_BYTES: usize = 64 << 10;
/// How long an agent that is about to exit waits for its last notices to be taken.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Link {
    /// It ends when the caller's side closes.
    pub(super) orders: UnboundedReceiver<Order>,
    pub(super) notices: Notices,
}

enum Outgoing {
    Notice(Notice),
    /// Asks for word once all that came before has been written.
    Flush(oneshot::Sender<()>),
}

/// Sends notices to the caller. It never blocks, and drops what cannot be written.
#[derive(Clone)]
pub(super) struct Notices(mpsc::Sender<Outgoing>);

/// Sends the notices that concern one handle.
#[derive(Clone)]
pub(super) struct Replies {
    id: HandleId,
    notices: Notices,
}

impl Link {
    pub(super) fn open() -> io::Result<Self> {
        let input = BlockingFile::duplicate(io::stdin())?;
        let (order_sender, orders) = unbounded_channel();
        Builder::new().spawn(move || read_orders(&input, &order_sender))?;

        let output = BlockingFile::duplicate(io::stdout())?;
        let (notice_sender, outgoing) = mpsc::channel();
        Builder::new().spawn(move || write_notices(&output, outgoing))?;

        let notices = Notices(notice_sender);
        Ok(Self { orders, notices })
    }

    /// Waits briefly until the notices that were sent have been written.
    pub(super) async fn flush(&self) {
        let (sender, flushed) = oneshot::channel();
        let _ = self.notices.0.send(Outgoing::Flush(sender));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
    }
}

impl Notices {
    pub(super) fn send(&self, notice: Notice) {
        let _ = self.0.send(Outgoing::Notice(notice));
    }

    pub(super) fn about(&self, id: HandleId) -> Replies {
        let notices = self.clone();
        Replies { id, notices }
    }
}

impl Replies {
    pub(super) fn send(&self, reply: Reply) {
        self.notices.send(Notice::For(self.id, reply));
    }

    pub(super) fn of_task(&self, notice: TaskNotice) {
        self.send(Reply::Task(notice));
    }

    /// Sends the handle's last reply, and closes the handle.
    pub(super) fn finish_with(&self, reply: Reply) {
        self.send(reply);
        self.send(Reply::Closed);
    }
}

fn read_orders(mut input: &BlockingFile, orders: &UnboundedSender<Order>) -> io::Result<()> {
    let mut buffer = Vec::new();
    let mut chunk = vec![0; READ_BYTES];
    while let count @ 1.. = input.read(&mut chunk)? {
        buffer.extend_from_slice(&chunk[..count]);
        while let Some(order) = frame::decode(&mut buffer).map_err(io::Error::other)? {
            let _ = orders.send(order);
        }
    }
    Ok(())
}

/// Notices that are ready together go out in one write, and so in one packet of ssh's.
fn write_notices(mut output: &BlockingFile, outgoing: mpsc::Receiver<Outgoing>) {
    let mut bytes = Vec::new();
    while let Ok(first) = outgoing.recv() {
        let mut flushes = Vec::new();
        for item in std::iter::once(first).chain(outgoing.try_iter()) {
            match item {
                Outgoing::Notice(notice) => {
                    let _ = frame::encode(&notice, &mut bytes);
                }
                Outgoing::Flush(sender) => flushes.push(sender),
            }
        }
        let _ = output.write_all(&bytes);
        bytes.clear();
        for sender in flushes {
            let _ = sender.send(());
        }
    }
}
