//! A job's output, of which the newest part is kept.
//!
//! The output is cut into files of one size, `log.0`, `log.1` and so on. Only the last two exist.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use rollcall_schemas::text::Bytes;
use rollcall_support::os::error_text;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::base::{AtPath, SpoolError};

const SEGMENT_BYTES: u64 = 32 << 20;
const PIECE_BYTES: u64 = 1 << 20;

/// Writes a log. Output that cannot be written is dropped, so that a full disk ends no job.
#[derive(Debug)]
pub struct LogWriter {
    directory: PathBuf,
    segment: File,
    segment_number: u64,
    /// How much the log has taken since its start.
    position: u64,
    /// It is `Some` from a failed write until the log has told of that.
    gap: Option<Gap>,
    unlogged_bytes: u64,
}

#[derive(Debug)]
struct Gap {
    bytes: u64,
    cause: String,
}

/// A part of a log.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogPiece {
    /// The position of the first byte. It is later than was asked for if the log has dropped that.
    pub start: u64,
    pub bytes: ByteBuf,
}

impl LogWriter {
    pub(super) fn create(directory: &Path) -> Result<Self, SpoolError> {
        let path = segment_path(directory, 0);
        Ok(Self {
            directory: directory.into(),
            segment: File::create_new(&path).at(&path)?,
            segment_number: 0,
            position: 0,
            gap: None,
            unlogged_bytes: 0,
        })
    }

    /// Logs all of `output`, and returns how many of its bytes could not be written.
    pub fn take_all(mut self, mut output: impl Read) -> u64 {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match output.read(&mut buffer) {
                Ok(count @ 1..) => self.append(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return self.unlogged_bytes,
            }
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        let mut rest = bytes;
        let Err(error) = self.tell_of_gap().and_then(|()| self.write(&mut rest)) else {
            return;
        };
        let cause = error_text(&error);
        self.gap.get_or_insert(Gap { bytes: 0, cause }).bytes += rest.len() as u64;
        self.unlogged_bytes += rest.len() as u64;
    }

    fn tell_of_gap(&mut self) -> io::Result<()> {
        if let Some(Gap { bytes, cause }) = &self.gap {
            let note = format!(
                "\nrollcall: {} of output is missing here: {cause}\n",
                Bytes(*bytes)
            );
            self.write(&mut note.as_bytes())?;
            self.gap = None;
        }
        Ok(())
    }

    /// Writes `bytes`, and leaves in it what could not be written.
    fn write(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let number = self.position / SEGMENT_BYTES;
            if number != self.segment_number {
                if let Some(oldest) = number.checked_sub(2) {
                    let _ = fs::remove_file(segment_path(&self.directory, oldest));
                }
                self.segment = File::create(segment_path(&self.directory, number))?;
                self.segment_number = number;
            }
            let room = SEGMENT_BYTES - self.position % SEGMENT_BYTES;
            let count = self
                .segment
                .write(&bytes[..bytes.len().min(room as usize)])?;
            if count == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            self.position += count as u64;
            *bytes = &bytes[count..];
        }
        Ok(())
    }
}

fn segment_path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("log.{number}"))
}

/// Reads from `position` on, or from the oldest byte that is kept. At the end the piece is empty.
pub(super) fn read(directory: &Path, position: u64) -> Result<LogPiece, SpoolError> {
    loop {
        let oldest = oldest_segment(directory).at(directory)?;
        let start = position.max(oldest.saturating_mul(SEGMENT_BYTES));
        let number = start / SEGMENT_BYTES;
        let path = segment_path(directory, number);
        let mut bytes = Vec::new();
        match File::open(&path) {
            Ok(mut segment) => {
                segment
                    .seek(SeekFrom::Start(start % SEGMENT_BYTES))
                    .at(&path)?;
                segment
                    .take(PIECE_BYTES)
                    .read_to_end(&mut bytes)
                    .at(&path)?;
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).at(&path),
            // The writer has just dropped the segment.
            Err(_) if oldest_segment(directory).at(directory)? > number => continue,
            Err(_) => {}
        }
        let bytes = bytes.into();
        return Ok(LogPiece { start, bytes });
    }
}

fn oldest_segment(directory: &Path) -> io::Result<u64> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("log."));
        numbers.extend(number.and_then(|number| number.parse::<u64>().ok()));
    }
    Ok(numbers.into_iter().min().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_output_is_kept_within_the_limit_and_a_reader_learns_what_it_has_missed() {
        let directory = tempfile::tempdir().unwrap();
        let log = LogWriter::create(directory.path()).unwrap();
        let output = io::repeat(b'x')
            .take(3 * SEGMENT_BYTES - 2)
            .chain(&b"the end"[..]);
        assert_eq!(log.take_all(output), 0);

        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
        assert_eq!(read(directory.path(), 0).unwrap().start, 2 * SEGMENT_BYTES);
        let piece = |position| read(directory.path(), position).unwrap().bytes.into_vec();
        assert_eq!(piece(3 * SEGMENT_BYTES - 3), b"xth");
        assert_eq!(piece(3 * SEGMENT_BYTES), b"e end");
        assert_eq!(piece(3 * SEGMENT_BYTES + 5), b"");
    }

    #[test]
    fn output_that_finds_no_room_is_counted_and_the_log_says_so_once_it_can() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = LogWriter::create(directory.path()).unwrap();
        log.append(b"first");
        let full = File::options().write(true).open("/dev/full").unwrap();
        let segment = std::mem::replace(&mut log.segment, full);
        log.append(b"abc");
        log.append(b"de");
        log.segment = segment;

        assert_eq!(log.take_all(&b"last"[..]), 5);
        assert_eq!(
            String::from_utf8_lossy(&read(directory.path(), 0).unwrap().bytes),
            "first\nrollcall: 5 B of output is missing here: no space left on device\nlast"
        );
    }
}
