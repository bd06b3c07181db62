//! Carries messages and the content of files over a socket.
//!
//! A message is four bytes of length and a value in postcard's format. A file's content is a series
//! of *chunks*, each of which is four bytes of length and that many bytes. An empty chunk ends it.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{AtPath, SpoolError};

const BUFFER_BYTES: usize = 256 << 10;
/// This leaves room for the manifest of the most files that a snapshot may have.
const MAX_MESSAGE_BYTES: u32 = 256 << 20;

pub struct Channel {
    reader: BufReader<UnixStream>,
    writer: BufWriter<UnixStream>,
    chunk: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let copy = socket.try_clone()?;
        Ok(Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, socket),
            writer: BufWriter::with_capacity(BUFFER_BYTES, copy),
            chunk: Vec::new(),
        })
    }

    /// The channel of a child of the agent, whose standard input is a socket to the caller.
    pub fn on_standard_input() -> io::Result<Self> {
        Self::new(io::stdin().as_fd().try_clone_to_owned()?.into())
    }

    /// Sends a message, and all that has been queued before it.
    pub fn send(&mut self, message: &impl Serialize) -> Result<(), SpoolError> {
        self.queue(message)?;
        self.writer.flush().map_err(SpoolError::Link)
    }

    /// Sends a message together with a later one.
    pub(super) fn queue(&mut self, message: &impl Serialize) -> Result<(), SpoolError> {
        let body = postcard::to_stdvec(message).map_err(|_| SpoolError::Garbled("too much"))?;
        write_with_length(&mut self.writer, &body)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, SpoolError> {
        let length = self.read_length()?;
        if length > MAX_MESSAGE_BYTES {
            return Err(SpoolError::Garbled("a message that is too long"));
        }
        let mut body = Vec::new();
        let mut limited = (&mut self.reader).take(length.into());
        limited.read_to_end(&mut body).map_err(SpoolError::Link)?;
        if body.len() < length as usize {
            return Err(SpoolError::Link(io::ErrorKind::UnexpectedEof.into()));
        }
        postcard::from_bytes(&body)
            .map_err(|_| SpoolError::Garbled("a message or a path that makes no sense"))
    }

    /// Queues all that `file` gives. If the file cannot be read, its content is ended early, so the
    /// channel stays usable, and the inner result is the error.
    pub(super) fn queue_content(
        &mut self,
        mut file: impl Read,
    ) -> Result<io::Result<()>, SpoolError> {
        self.chunk.resize(BUFFER_BYTES, 0);
        loop {
            let read = file.read(&mut self.chunk);
            let count = *read.as_ref().unwrap_or(&0);
            write_with_length(&mut self.writer, &self.chunk[..count])?;
            if count == 0 {
                return Ok(read.map(drop));
            }
        }
    }

    /// Writes a file's content to `file`, which is at `path`, and returns its length.
    pub(super) fn receive_content(
        &mut self,
        mut file: impl Write,
        path: &Path,
    ) -> Result<u64, SpoolError> {
        let mut total = 0;
        loop {
            let mut left = self.read_length()? as usize;
            if left == 0 {
                return Ok(total);
            }
            total += left as u64;
            while left > 0 {
                let buffered = self.reader.fill_buf().map_err(SpoolError::Link)?;
                let count = buffered.len().min(left);
                if count == 0 {
                    return Err(SpoolError::Link(io::ErrorKind::UnexpectedEof.into()));
                }
                file.write_all(&buffered[..count]).at(path)?;
                self.reader.consume(count);
                left -= count;
            }
        }
    }

    fn read_length(&mut self) -> Result<u32, SpoolError> {
        let mut length = [0; 4];
        self.reader
            .read_exact(&mut length)
            .map_err(SpoolError::Link)?;
        Ok(u32::from_le_bytes(length))
    }
}

fn write_with_length(writer: &mut impl Write, bytes: &[u8]) -> Result<(), SpoolError> {
    let length = (bytes.len() as u32).to_le_bytes();
    writer.write_all(&length).map_err(SpoolError::Link)?;
    writer.write_all(bytes).map_err(SpoolError::Link)
}
