//! Collects what a child prints, without ever waiting long for it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// What a child has printed so far.
pub(super) struct Output {
    pub(super) stdout: Stream,
    pub(super) stderr: Stream,
}

pub(super) struct Stream {
    /// `None` once every writer has closed it.
    pipe: Option<File>,
    pub(super) bytes: Vec<u8>,
}

impl Output {
    pub(super) fn of(child: &mut Child) -> Self {
        Self {
            stdout: Stream::new(child.stdout.take()),
            stderr: Stream::new(child.stderr.take()),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.stdout.pipe.is_some() || self.stderr.pipe.is_some()
    }

    pub(super) fn len(&self) -> usize {
        self.stdout.bytes.len() + self.stderr.bytes.len()
    }

    /// Waits up to `patience` for output, and reads once from each pipe that has some.
    pub(super) fn read(&mut self, patience: Duration) {
        let mut open_streams = vec![&mut self.stdout, &mut self.stderr];
        open_streams.retain(|stream| stream.pipe.is_some());

        let mut polled: Vec<_> = open_streams
            .iter()
            .filter_map(|stream| stream.pipe.as_ref())
            .map(|pipe| PollFd::new(pipe, PollFlags::IN))
            .collect();
        let _ = poll(&mut polled, Timespec::try_from(patience).ok().as_ref());
        let events: Vec<_> = polled.iter().map(PollFd::revents).collect();

        for (stream, events) in open_streams.into_iter().zip(events) {
            if !events.is_empty() {
                stream.read();
            }
        }
    }
}

impl Stream {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> Self {
        Self {
            pipe: pipe.map(|pipe| File::from(pipe.into())),
            bytes: Vec::new(),
        }
    }

    fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else {
            return;
        };
        let mut buffer = [0; 16 << 10];
        match pipe.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => self.pipe = None,
            Ok(count) => self.bytes.extend_from_slice(&buffer[..count]),
        }
    }
}
