//! Carries the ranks' output to the link, against credit, and input to rank 0.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::lines::Lines;
use super::link::Notices;
use crate::wire::{Notice, Order, Stream, WINDOW_BYTES};

/// How long a pipe is read that something outside the job keeps open.
const LAST_READ: Duration = Duration::from_millis(500);

pub(super) struct Pipes {
    notices: Notices,
    credit: Arc<Semaphore>,
    /// For each [`Stream`].
    readers: [JoinSet<()>; 2],
    is_gone: watch::Sender<bool>,
    input: Option<UnboundedSender<Vec<u8>>>,
    /// What came before rank 0 had started.
    early_input: Vec<Vec<u8>>,
}

impl Pipes {
    pub(super) fn new(notices: Notices) -> Self {
        let (credit, is_gone) = (
            Arc::new(Semaphore::new(WINDOW_BYTES)),
            watch::Sender::new(false),
        );
        Self {
            notices,
            credit,
            readers: Default::default(),
            is_gone,
            input: None,
            early_input: Vec::new(),
        }
    }

    pub(super) fn forward(
        &mut self,
        pipe: OwnedFd,
        stream: Stream,
        mut lines: Lines,
    ) -> io::Result<()> {
        let (mut pipe, mut is_gone) = (Receiver::from_owned_fd(pipe)?, self.is_gone.subscribe());
        let (notices, credit) = (self.notices.clone(), Arc::clone(&self.credit));
        // Without a launcher, output is dropped, so that a rank that prints while it checkpoints goes on.
        let send = async move |piece: Vec<u8>| {
            if !piece.is_empty()
                && let Ok(permit) = credit
                    .acquire_many(piece.len().min(WINDOW_BYTES) as u32)
                    .await
            {
                permit.forget();
                notices.send(Notice::Output(stream, piece.into()));
            }
        };
        self.readers[stream as usize].spawn(async move {
            let mut buffer = Vec::with_capacity(32 << 10);
            loop {
                let abandon = async {
                    let _ = is_gone.wait_for(|is_gone| *is_gone).await;
                    tokio::time::sleep(LAST_READ).await;
                };
                tokio::select! {
                    biased;
                    read = pipe.read_buf(&mut buffer) => if !matches!(read, Ok(1..)) { break },
                    () = abandon => break,
                }
                send(lines.push(&buffer)).await;
                buffer.clear();
            }
            send(lines.finish()).await;
        });
        Ok(())
    }

    pub(super) fn feed(&mut self, pipe: OwnedFd) -> io::Result<()> {
        let (mut pipe, (input, mut pieces), notices) = (
            Sender::from_owned_fd(pipe)?,
            unbounded_channel(),
            self.notices.clone(),
        );
        self.early_input
            .drain(..)
            .for_each(|piece| _ = input.send(piece));
        self.input = Some(input);
        tokio::spawn(async move {
            while let Some(piece) = pieces
                .recv()
                .await
                .filter(|piece: &Vec<u8>| !piece.is_empty())
                && pipe.write_all(&piece).await.is_ok()
            {
                notices.send(Notice::Fed);
            }
        });
        Ok(())
    }

    pub(super) fn on_order(&mut self, order: Order) {
        match (order, &self.input) {
            (Order::Written(bytes), _) => self.credit.add_permits(bytes.min(WINDOW_BYTES)),
            // The ranks then get SIGPIPE, as they would without us between.
            (Order::Close(stream), _) => self.readers[stream as usize].abort_all(),
            (Order::Input(piece), Some(input)) => _ = input.send(piece.into_vec()),
            (Order::Input(piece), None) => self.early_input.push(piece.into_vec()),
            _ => {}
        }
    }

    /// Rank 0's input stays open: its end would pass for the end of the data.
    pub(super) fn orphan(&self) {
        self.credit.close();
    }

    pub(super) fn finish(&mut self) {
        let (readers, notices) = (std::mem::take(&mut self.readers), self.notices.clone());
        self.is_gone.send_replace(true);
        tokio::spawn(async move {
            for mut readers in readers {
                while readers.join_next().await.is_some() {}
            }
            notices.send(Notice::Done);
        });
    }
}
