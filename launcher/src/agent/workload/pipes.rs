//! Carries the ranks' output to the caller, against credit, and the caller's input to rank 0.

use std::io;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::interface::LastOutput;
use super::lines::Lines;
use super::pty::Pty;
use crate::agent::link::Replies;
use crate::wire::task::{Breaks, OUTPUT_WINDOW_BYTES, Output, TaskNotice, TaskOrder};

const READ_BYTES: usize = 32 << 10;
/// How long a pipe is still read that something outside the job keeps open.
const LAST_READ: Duration = Duration::from_millis(500);

pub(super) struct Pipes {
    replies: Replies,
    credit: Arc<Semaphore>,
    /// Indexed by [`Output`].
    readers: [JoinSet<()>; 2],
    is_job_gone: watch::Sender<bool>,
    input: UnboundedSender<Vec<u8>>,
    /// Input waits here until rank 0 has started.
    unfed_input: Option<UnboundedReceiver<Vec<u8>>>,
}

impl Pipes {
    pub(super) fn new(replies: Replies) -> Self {
        let (input, unfed_input) = unbounded_channel();
        Self {
            replies,
            credit: Arc::new(Semaphore::new(OUTPUT_WINDOW_BYTES)),
            readers: Default::default(),
            is_job_gone: watch::Sender::new(false),
            input,
            unfed_input: Some(unfed_input),
        }
    }

    /// Sends what `child` writes to its pipes, each cut by the [`Lines`] that `lines` makes.
    pub(super) fn forward_output(
        &mut self,
        child: &mut Child,
        lines: impl Fn(Output) -> Lines,
    ) -> io::Result<()> {
        if let Some(pipe) = child.stdout.take() {
            let pipe = pipe::Receiver::from_owned_fd(pipe.into())?;
            self.forward(pipe, Output::Out, lines(Output::Out));
        }
        if let Some(pipe) = child.stderr.take() {
            let pipe = pipe::Receiver::from_owned_fd(pipe.into())?;
            self.forward(pipe, Output::Err, lines(Output::Err));
        }
        Ok(())
    }

    /// Sends what is printed on `pty` as it comes, and types the caller's input there.
    pub(super) fn connect_terminal(&mut self, pty: &Pty) -> io::Result<()> {
        // A terminal is no pipe, but is read and written as one.
        let screen = pipe::Receiver::from_owned_fd_unchecked(pty.duplicate()?)?;
        self.forward(screen, Output::Out, Lines::new(Breaks::Anywhere, None));
        self.feed(pipe::Sender::from_owned_fd_unchecked(pty.duplicate()?)?);
        Ok(())
    }

    fn forward(&mut self, pipe: pipe::Receiver, output: Output, lines: Lines) {
        let reader = Reader {
            pipe,
            output,
            replies: self.replies.clone(),
            credit: Arc::clone(&self.credit),
            is_job_gone: self.is_job_gone.subscribe(),
        };
        self.readers[output as usize].spawn(reader.forward(lines));
    }

    /// Writes the caller's input to `pipe`.
    pub(super) fn feed(&mut self, pipe: pipe::Sender) {
        if let Some(pieces) = self.unfed_input.take() {
            tokio::spawn(write_input(pieces, pipe, self.replies.clone()));
        }
    }

    pub(super) fn on_order(&mut self, order: TaskOrder) {
        match order {
            TaskOrder::Written(bytes) => self.credit.add_permits(bytes.min(OUTPUT_WINDOW_BYTES)),
            // The ranks then get SIGPIPE, as they would without us in between.
            TaskOrder::CloseOutput(output) => self.readers[output as usize].abort_all(),
            TaskOrder::Input(piece) => {
                let _ = self.input.send(piece.into_vec());
            }
            _ => {}
        }
    }

    /// Drops all output from now on, so that a rank which prints while it checkpoints goes on. Rank
    /// 0's input stays open, since its end would pass for the end of the data.
    pub(super) fn orphan(&self) {
        self.credit.close();
    }

    /// Is called once the processes that write to the pipes so far are gone. Others may follow.
    pub(super) fn finish(&mut self) -> LastOutput {
        std::mem::take(&mut self.is_job_gone).send_replace(true);
        LastOutput(std::mem::take(&mut self.readers).into())
    }
}

/// Reads one pipe of one rank.
struct Reader {
    pipe: pipe::Receiver,
    output: Output,
    replies: Replies,
    credit: Arc<Semaphore>,
    is_job_gone: watch::Receiver<bool>,
}

impl Reader {
    async fn forward(mut self, mut lines: Lines) {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while self.read(&mut buffer).await {
            self.send(lines.push(&buffer)).await;
            buffer.clear();
        }
        self.send(lines.finish()).await;
    }

    /// Reads into `buffer`, and returns whether there was anything more.
    async fn read(&mut self, buffer: &mut Vec<u8>) -> bool {
        let is_too_late = async {
            let _ = self.is_job_gone.wait_for(|is_gone| *is_gone).await;
            tokio::time::sleep(LAST_READ).await;
        };
        tokio::select! {
            biased;
            read = self.pipe.read_buf(buffer) => matches!(read, Ok(1..)),
            () = is_too_late => false,
        }
    }

    async fn send(&self, piece: Vec<u8>) {
        if piece.is_empty() {
            return;
        }
        let cost = piece.len().min(OUTPUT_WINDOW_BYTES) as u32;
        if let Ok(permit) = self.credit.acquire_many(cost).await {
            permit.forget();
            let notice = TaskNotice::Output(self.output, piece.into());
            self.replies.of_task(notice);
        }
    }
}

async fn write_input(
    mut pieces: UnboundedReceiver<Vec<u8>>,
    mut pipe: pipe::Sender,
    replies: Replies,
) {
    while let Some(piece) = pieces.recv().await {
        if piece.is_empty() || pipe.write_all(&piece).await.is_err() {
            return;
        }
        replies.of_task(TaskNotice::InputTaken);
    }
}
