//! Writes the job's output. That may block for ever, so it is done on threads that nobody has to wait for.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock, mpsc};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::wire::{Order, Stream};

enum Piece {
    /// With the link that is told when it has been written.
    Bytes(Stream, Vec<u8>, Option<UnboundedSender<Order>>),
    Mark(oneshot::Sender<()>),
}

#[derive(Debug, Clone)]
pub(crate) struct Console {
    /// For each [`Stream`].
    queues: [mpsc::Sender<Piece>; 2],
    pub(crate) are_terminals: [bool; 2],
    /// Why output was lost.
    failure: Arc<OnceLock<io::Error>>,
}

/// Another program may have made a descriptor that we share with it non-blocking.
pub(crate) fn patiently<T>(
    file: &File,
    until: PollFlags,
    mut act: impl FnMut(&File) -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match act(file) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), until)], PollTimeout::NONE);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

pub(crate) fn write_all(file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(file, PollFlags::POLLOUT, |mut file| file.write(bytes))?..];
    }
    Ok(())
}

/// Without the standard library's buffer and lock.
pub(crate) fn unbuffered(descriptor: BorrowedFd<'_>) -> io::Result<File> {
    descriptor.try_clone_to_owned().map(File::from)
}

fn write_pieces(pieces: mpsc::Receiver<Piece>, files: &[File; 2], failure: &OnceLock<io::Error>) {
    for piece in pieces {
        match piece {
            Piece::Mark(reached) => _ = reached.send(()),
            Piece::Bytes(stream, bytes, link) => {
                let written = write_all(&files[stream as usize], &bytes);
                let Some(link) = link else { continue };
                if let Err(error) = written {
                    let _ = link.send(Order::Close(stream));
                    let _ = failure.set(error);
                }
                let _ = link.send(Order::Written(bytes.len()));
            }
        }
    }
}

impl Console {
    pub(crate) fn open() -> io::Result<Self> {
        let files = Arc::new([
            unbuffered(io::stdout().as_fd())?,
            unbuffered(io::stderr().as_fd())?,
        ]);
        let failure = Arc::<OnceLock<io::Error>>::default();
        let start = || {
            let ((queue, pieces), files, failure) =
                (mpsc::channel(), Arc::clone(&files), Arc::clone(&failure));
            let work = move || write_pieces(pieces, &files, &failure);
            std::thread::Builder::new()
                .name("output".into())
                .spawn(work)
                .map(|_| queue)
        };
        // Two writers of one file would cut into each other's lines.
        let [out, err] = files
            .each_ref()
            .map(|file| file.metadata().map(|about| (about.dev(), about.ino())).ok());
        let first = start()?;
        let queues = [first.clone(), if out == err { first } else { start()? }];
        Ok(Self {
            queues,
            are_terminals: files.each_ref().map(IsTerminal::is_terminal),
            failure,
        })
    }

    pub(crate) fn write(
        &self,
        stream: Stream,
        bytes: Vec<u8>,
        link: Option<UnboundedSender<Order>>,
    ) {
        let _ = self.queues[stream as usize].send(Piece::Bytes(stream, bytes, link));
    }

    pub(crate) fn say(&self, line: &str) {
        self.write(
            Stream::Err,
            format!("{}\n", rollcall_support::text::printable(line)).into(),
            None,
        );
    }

    pub(crate) async fn flush(&self) {
        for queue in &self.queues {
            let (mark, reached) = oneshot::channel();
            let _ = queue.send(Piece::Mark(mark));
            let _ = reached.await;
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// A reader that has had enough is none.
    pub(crate) fn failure(&self) -> Option<&io::Error> {
        self.failure
            .get()
            .filter(|error| error.kind() != ErrorKind::BrokenPipe)
    }
}
