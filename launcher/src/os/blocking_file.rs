//! Reads and writes a standard stream, which this process shares with others.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A file whose reads and writes block, even if another program has made it non-blocking. It has
/// neither the buffer nor the lock of the standard library's streams.
#[derive(Debug)]
pub(crate) struct BlockingFile(pub(crate) File);

impl BlockingFile {
    pub(crate) fn duplicate(stream: impl AsFd) -> io::Result<Self> {
        let descriptor = stream.as_fd().try_clone_to_owned()?;
        Ok(Self(descriptor.into()))
    }

    /// Repeats `operation` until it neither would block nor is interrupted.
    fn retry<T>(
        &self,
        readiness: PollFlags,
        mut operation: impl FnMut(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match operation(&self.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let mut descriptors = [PollFd::new(self.0.as_fd(), readiness)];
                    let _ = poll(&mut descriptors, PollTimeout::NONE);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for &BlockingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::POLLIN, |mut file| file.read(buffer))
    }
}

impl Write for &BlockingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::POLLOUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
