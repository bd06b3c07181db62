//! Reads standard input for rank 0, no faster than that takes it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::poll::PollFlags;
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc;

use crate::console::{patiently, unbuffered};

const PIECE_BYTES: usize = 64 << 10;
const MAX_KEPT_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(crate) struct Input {
    pieces: Option<mpsc::Receiver<Vec<u8>>>,
    is_file: bool,
    is_pipe: bool,
    /// What the pipe has given, while that is all of it.
    kept: Option<Vec<u8>>,
    /// How much it has given, and how much of that this attempt has had.
    given: usize,
    place: usize,
}

/// A file is read from `offset`, and keeps its position.
fn read_pieces(file: &File, mut offset: Option<u64>, pieces: &mpsc::Sender<Vec<u8>>) {
    // In the background, a read of the terminal then fails and does not stop this process.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    while !pieces.is_closed() {
        let mut piece = vec![0; PIECE_BYTES];
        let read = |mut file: &File| match offset {
            Some(offset) => file.read_at(&mut piece, offset),
            None => file.read(&mut piece),
        };
        match patiently(file, PollFlags::POLLIN, read) {
            Ok(count @ 1..) => {
                piece.truncate(count);
                offset = offset.map(|offset| offset + count as u64);
                let _ = pieces.blocking_send(piece);
            }
            Err(error) if error.raw_os_error() == Some(nix::libc::EIO) && file.is_terminal() => {
                std::thread::sleep(Duration::from_millis(200));
            }
            _ => return,
        }
    }
}

impl Input {
    pub(crate) fn keep(&mut self) {
        self.kept = self.kept.take().or((self.given == 0).then(Vec::new));
    }

    /// Whether a new attempt would miss some of it.
    pub(crate) fn is_spent(&self) -> bool {
        self.given > 0 && self.kept.is_none()
    }

    /// For a new attempt, a file or a pipe starts again, and a terminal goes on.
    pub(crate) fn rewind(&mut self) {
        self.pieces.take_if(|_| self.is_file);
        self.place = 0;
    }

    /// Nothing at the end. It can be cancelled and called again.
    pub(crate) async fn next(&mut self) -> Vec<u8> {
        let again = self
            .kept
            .as_ref()
            .and_then(|kept| kept[self.place..].chunks(PIECE_BYTES).next());
        if let Some(piece) = again {
            self.place += piece.len();
            return piece.into();
        }
        let pieces = self.pieces.get_or_insert_with(|| {
            let (sender, pieces) = mpsc::channel(1);
            if let Ok(mut file) = unbuffered(io::stdin().as_fd()) {
                let offset = file
                    .stream_position()
                    .ok()
                    .filter(|_| file.metadata().is_ok_and(|about| about.is_file()));
                (self.is_file, self.is_pipe) =
                    (offset.is_some(), offset.is_none() && !file.is_terminal());
                let _ = std::thread::Builder::new()
                    .name("input".into())
                    .spawn(move || read_pieces(&file, offset, &sender));
            }
            pieces
        });
        let piece = pieces.recv().await.unwrap_or_default();
        if self.is_pipe {
            self.given += piece.len();
            self.place = self.given;
            self.kept.take_if(|_| self.given > MAX_KEPT_BYTES);
            self.kept
                .iter_mut()
                .for_each(|kept| kept.extend_from_slice(&piece));
        }
        piece
    }
}
