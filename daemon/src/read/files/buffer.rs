//! Reads whole files into memory that is used again, in as few system calls as possible.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

/// The largest file that is read. /proc/cpuinfo of the largest machine that Linux supports is
/// smaller.
const MAX_FILE_BYTES: usize = 16 << 20;
const MIN_BUFFER_BYTES: usize = 1024;
/// A length that no record of a kernel file reaches. The kernel fills a page with records until the
/// next does not fit, so a read that gives less than this has reached the end.
const LONGEST_RECORD_BYTES: usize = 2048;

/// Holds the content of the file that was read last.
#[derive(Default)]
pub(super) struct Buffer {
    space: Vec<u8>,
    length: usize,
}

impl Buffer {
    pub(super) fn content(&self) -> &[u8] {
        &self.space[..self.length]
    }

    /// Reads a file that has just been opened, until a read gives nothing.
    pub(super) fn read_any_file(&mut self, mut file: File) -> io::Result<()> {
        self.fill(0, |space, _| file.read(space))
    }

    /// Reads a kernel file from its start. A small one takes a single system call.
    pub(super) fn read_kernel_file(&mut self, file: &File) -> io::Result<()> {
        self.fill(LONGEST_RECORD_BYTES, |space, offset| {
            file.read_at(space, offset)
        })
    }

    /// Calls `read_at` until the file ends. A read that leaves room in the buffer and gives fewer
    /// than `final_read_bytes` is taken for the last.
    fn fill(
        &mut self,
        final_read_bytes: usize,
        mut read_at: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.length = 0;
        loop {
            if self.length == self.space.len() {
                self.grow()?;
            }
            let count = match read_at(&mut self.space[self.length..], self.length as u64) {
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            self.length += count;

            let has_room = self.length < self.space.len();
            if count == 0 || (count < final_read_bytes && has_room) {
                return Ok(());
            }
        }
    }

    /// Doubles the space. At the limit it fails, and frees the space.
    fn grow(&mut self) -> io::Result<()> {
        if self.space.len() >= MAX_FILE_BYTES {
            *self = Self::default();
            let limit_mib = MAX_FILE_BYTES >> 20;
            let message = format!("larger than the limit of {limit_mib} MiB");
            return Err(io::Error::other(message));
        }
        let doubled = (2 * self.space.len()).max(MIN_BUFFER_BYTES);
        self.space.resize(doubled, 0);
        Ok(())
    }
}
