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

#[derive(Debug, Default)]
pub(crate) struct Input {
    pieces: Option<mpsc::Receiver<Vec<u8>>>,
    is_file: bool,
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
    /// For a new attempt, a file starts again. What a pipe has given is gone.
    pub(crate) fn rewind(&mut self) {
        self.pieces.take_if(|_| self.is_file);
    }

    /// Nothing at the end. It can be cancelled and called again.
    pub(crate) async fn next(&mut self) -> Vec<u8> {
        let pieces = self.pieces.get_or_insert_with(|| {
            let (sender, pieces) = mpsc::channel(1);
            if let Ok(mut file) = unbuffered(io::stdin().as_fd()) {
                let offset = file
                    .stream_position()
                    .ok()
                    .filter(|_| file.metadata().is_ok_and(|about| about.is_file()));
                self.is_file = offset.is_some();
                let _ = std::thread::Builder::new()
                    .name("input".into())
                    .spawn(move || read_pieces(&file, offset, &sender));
            }
            pieces
        });
        pieces.recv().await.unwrap_or_default()
    }
}
