//! Carries a byte stream over the connection. Both ends do that in the same way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// How much of one stream may be on its way in each direction. With this, a copy fills 100 Mbit/s
/// across a continent.
const WINDOW_BYTES: usize = 1 << 20;
/// A signal waits behind no more than one piece of each stream.
pub(crate) const PIECE_BYTES: usize = 64 << 10;

/// What is at the agent's end of a stream.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Service {
    /// A sampler that speaks the daemon's protocol.
    Samples,
    /// The user's spool, with its snapshots and the records of its jobs.
    Spool,
    /// A process that takes a job over, and outlives the agent.
    Keeper,
    /// This TCP port on the node's loopback.
    Port(u16),
    /// A process that takes part in tests of the network.
    Links,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum StreamMessage {
    Data(ByteBuf),
    /// This many bytes have been passed on, so as many more may be sent.
    Taken(usize),
    /// No more data follows in this direction.
    End,
}

/// Takes the other end's messages. It never waits, so one slow stream holds up no other.
pub(crate) struct Inbox {
    credit: Arc<Semaphore>,
    /// It is `None` once the other end's data has ended.
    data: Option<UnboundedSender<ByteBuf>>,
}

/// Moves the bytes between the connection and this end's reader and writer.
pub(crate) struct Pump {
    credit: Arc<Semaphore>,
    data: UnboundedReceiver<ByteBuf>,
}

/// Makes the two parts of one end of a stream.
pub(crate) fn new_end() -> (Inbox, Pump) {
    let credit = Arc::new(Semaphore::new(WINDOW_BYTES));
    let (sender, data) = unbounded_channel();
    let inbox = Inbox {
        credit: Arc::clone(&credit),
        data: Some(sender),
    };
    (inbox, Pump { credit, data })
}

impl Inbox {
    pub(crate) fn deliver(&mut self, message: StreamMessage) {
        match message {
            StreamMessage::Data(bytes) => {
                if let Some(data) = &self.data {
                    let _ = data.send(bytes);
                }
            }
            StreamMessage::Taken(count) => self.credit.add_permits(count.min(WINDOW_BYTES)),
            StreamMessage::End => self.data = None,
        }
    }

    /// Ends both directions, since the other end is gone.
    pub(crate) fn close(&mut self) {
        self.data = None;
        self.credit.close();
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.close();
    }
}

impl Pump {
    /// Writes the other end's data to `local`, and sends what `local` gives. It returns once
    /// `local` has no more to give, and leaves it to the caller to send [`StreamMessage::End`].
    pub(crate) async fn run(
        self,
        local: impl AsyncRead + AsyncWrite,
        send: impl Fn(StreamMessage),
    ) {
        let (reader, writer) = tokio::io::split(local);
        let receiving = async {
            receive_data(self.data, writer, &send).await;
            std::future::pending().await
        };
        tokio::select! {
            () = receiving => {}
            () = send_data(reader, &self.credit, &send) => {}
        }
    }

    /// As [`Pump::run`], for a socket whose two directions end apart. It sends the end itself, and
    /// returns once both directions have ended.
    pub(crate) async fn run_both_ways(
        self,
        local: impl AsyncRead + AsyncWrite,
        send: impl Fn(StreamMessage),
    ) {
        let (reader, writer) = tokio::io::split(local);
        let sending = async {
            send_data(reader, &self.credit, &send).await;
            send(StreamMessage::End);
        };
        tokio::join!(receive_data(self.data, writer, &send), sending);
    }
}

async fn receive_data(
    mut data: UnboundedReceiver<ByteBuf>,
    mut writer: impl AsyncWrite + Unpin,
    send: &impl Fn(StreamMessage),
) {
    while let Some(bytes) = data.recv().await {
        if writer.write_all(&bytes).await.is_err() {
            return;
        }
        send(StreamMessage::Taken(bytes.len()));
    }
    let _ = writer.shutdown().await;
}

async fn send_data(
    mut reader: impl AsyncRead + Unpin,
    credit: &Semaphore,
    send: &impl Fn(StreamMessage),
) {
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    while let Ok(count @ 1..) = reader.read_buf(&mut piece).await {
        // Without credit to wait for, the other end is gone and the bytes are dropped.
        if let Ok(permit) = credit.acquire_many(count as u32).await {
            permit.forget();
            send(StreamMessage::Data(piece.clone().into()));
        }
        piece.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_reader_that_waits_holds_the_writer_back_and_then_gets_every_byte() {
        let (near_inbox, near_pump) = new_end();
        let (far_inbox, far_pump) = new_end();
        let near_inbox = Mutex::new(near_inbox);
        let far_inbox = Arc::new(Mutex::new(far_inbox));
        let (mut writer, near) = tokio::io::duplex(PIECE_BYTES);
        let (mut reader, far) = tokio::io::duplex(PIECE_BYTES);
        let sent = Arc::new(AtomicUsize::new(0));

        let counter = Arc::clone(&sent);
        tokio::spawn(async move {
            let send = |message| {
                if let StreamMessage::Data(bytes) = &message {
                    counter.fetch_add(bytes.len(), Ordering::Relaxed);
                }
                far_inbox.lock().unwrap().deliver(message);
            };
            near_pump.run(near, &send).await;
            send(StreamMessage::End);
        });
        tokio::spawn(far_pump.run(far, move |message| {
            near_inbox.lock().unwrap().deliver(message);
        }));
        let bytes: Vec<u8> = (0..8 * WINDOW_BYTES)
            .map(|place| (place % 251) as u8)
            .collect();
        let copy = bytes.clone();
        tokio::spawn(async move { writer.write_all(&copy).await });

        for _ in 0..1000 {
            tokio::task::yield_now().await;
        }
        let in_flight = sent.load(Ordering::Relaxed);
        assert!((WINDOW_BYTES..=WINDOW_BYTES + PIECE_BYTES).contains(&in_flight));

        let mut received = Vec::new();
        reader.read_to_end(&mut received).await.unwrap();
        assert!(received == bytes);
    }
}
