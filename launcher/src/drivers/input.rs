//! Reads standard input for rank 0, no faster than that takes it.

use std::io::{self, IsTerminal, Read, Seek};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc;

use crate::os::blocking_file::BlockingFile;

const PIECE_BYTES: usize = 64 << 10;
const MAX_KEPT_BYTES: usize = 64 << 20;
/// How often a job in the background tries whether its terminal may be read again.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Input {
    /// It is `None` until the first read, so that a job which never starts takes no input.
    reader: Option<Reader>,
    /// All that a pipe has given, if that is being kept and is not too much.
    kept: Option<Vec<u8>>,
    /// How many bytes a pipe has given.
    given_bytes: usize,
    /// How many of those the current attempt has had.
    fed_bytes: usize,
}

/// The receiving end of a thread that reads standard input.
#[derive(Debug)]
struct Reader {
    kind: Kind,
    pieces: mpsc::Receiver<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A file, which each attempt reads from this offset. The file's own position does not move.
    File(u64),
    Pipe,
    Terminal,
}

impl Input {
    /// An input that is at its end from the start, and leaves standard input alone.
    pub(super) fn none() -> Self {
        let reader = Reader {
            kind: Kind::Pipe,
            pieces: mpsc::channel(1).1,
        };
        Self {
            reader: Some(reader),
            ..Self::default()
        }
    }

    /// Keeps what a pipe gives from now on, unless some of it is gone already.
    pub(super) fn keep(&mut self) {
        if self.given_bytes == 0 {
            self.kept.get_or_insert_default();
        }
    }

    /// Whether a new attempt would miss some of the input.
    pub(super) fn is_spent(&self) -> bool {
        self.given_bytes > 0 && self.kept.is_none()
    }

    /// Prepares for a new attempt. A file or a pipe starts again, and a terminal goes on.
    pub(super) fn rewind(&mut self) {
        self.reader
            .take_if(|reader| matches!(reader.kind, Kind::File(_)));
        self.fed_bytes = 0;
    }

    /// The next piece, which is empty at the end. It is safe to cancel this and call it again.
    pub(super) async fn next(&mut self) -> Vec<u8> {
        if let Some(kept) = &self.kept
            && let Some(piece) = kept[self.fed_bytes..].chunks(PIECE_BYTES).next()
        {
            self.fed_bytes += piece.len();
            return piece.into();
        }

        if self.reader.is_none() {
            self.reader = Reader::start().ok();
        }
        let Some(reader) = &mut self.reader else {
            return Vec::new();
        };
        let piece = reader.pieces.recv().await.unwrap_or_default();
        if reader.kind == Kind::Pipe {
            self.remember(&piece);
        }
        piece
    }

    fn remember(&mut self, piece: &[u8]) {
        self.given_bytes += piece.len();
        self.fed_bytes = self.given_bytes;
        if self.given_bytes > MAX_KEPT_BYTES {
            self.kept = None;
        }
        if let Some(kept) = &mut self.kept {
            kept.extend_from_slice(piece);
        }
    }
}

impl Reader {
    fn start() -> io::Result<Self> {
        let mut stdin = BlockingFile::duplicate(io::stdin())?;
        let kind = if stdin.0.metadata()?.is_file() {
            stdin.0.stream_position().map_or(Kind::Pipe, Kind::File)
        } else if stdin.0.is_terminal() {
            Kind::Terminal
        } else {
            Kind::Pipe
        };
        let (sender, pieces) = mpsc::channel(1);
        std::thread::Builder::new()
            .name("input".into())
            .spawn(move || read_pieces(&stdin, kind, &sender))?;
        Ok(Self { kind, pieces })
    }
}

fn read_pieces(mut stdin: &BlockingFile, kind: Kind, pieces: &mpsc::Sender<Vec<u8>>) {
    // In the background, a read of the terminal then fails and does not stop this process.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    let mut read_bytes = 0;
    while !pieces.is_closed() {
        let mut piece = vec![0; PIECE_BYTES];
        let read = match kind {
            Kind::File(start) => stdin.0.read_at(&mut piece, start + read_bytes),
            Kind::Pipe | Kind::Terminal => stdin.read(&mut piece),
        };
        match read {
            Ok(count @ 1..) => {
                piece.truncate(count);
                read_bytes += count as u64;
                let _ = pieces.blocking_send(piece);
            }
            Err(error)
                if kind == Kind::Terminal && error.raw_os_error() == Some(nix::libc::EIO) =>
            {
                std::thread::sleep(BACKGROUND_PAUSE);
            }
            Ok(0) | Err(_) => return,
        }
    }
}
