//! What a launcher and a supervisor say to each other. To change any of it, raise `rollcall_ssh::PROTOCOL`.
//!
//! Output flows against credit, so each side can always read, and an order never waits behind output.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::ladder::StopPlan;
use crate::outcome::{Ending, Refusal};
use crate::signals::Signal;

/// Lets a reader skip what a login script's background job prints between messages.
const MAGIC: &[u8] = b"\0rc\x01";
const HEADER_BYTES: usize = MAGIC.len() + 4;
/// Above the kernel's limit on arguments and variables.
const MAX_BYTES: usize = 64 << 20;
/// How much of a node's output may be on its way.
pub(crate) const WINDOW_BYTES: usize = 256 << 10;

/// From the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Plan(Box<Plan>),
    Go {
        port: u16,
    },
    /// The time in a [`Notice::Beat`].
    Echo(Duration),
    Signal(Signal),
    Suspend,
    Resume,
    Stop(Signal),
    Hurry,
    /// For rank 0. Nothing is the end.
    Input(ByteBuf),
    /// This much output has been written.
    Written(usize),
    /// Nobody reads this any more.
    Close(Stream),
}

/// From a supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// By its own clock.
    Beat(Duration),
    /// With a TCP port that is free there.
    Ready {
        port: u16,
    },
    Refused(Refusal),
    Ended {
        rank: u32,
        ending: Ending,
        was_stopped: bool,
    },
    Output(Stream, ByteBuf),
    /// One piece of input has been taken.
    Fed,
    Suspended,
    /// It stops its ranks unasked, for this reason.
    Leaving(String),
    /// No process of the job is left.
    Gone {
        had_ranks: bool,
    },
    /// All output has been sent.
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) link_grace: Duration,
    pub(crate) stop: StopPlan,
    pub(crate) work: Work,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Work {
    Start(RanksPlan),
    /// Another launcher starts the processes, with this word in their variables or arguments.
    Watch(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RanksPlan {
    pub(crate) command: Vec<OsString>,
    pub(crate) directory: OsString,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) umask: Option<u32>,
    pub(crate) first_rank: u32,
    /// Each rank's own variables.
    pub(crate) ranks: Vec<Vec<(String, String)>>,
    pub(crate) tags_output: bool,
    /// For each [`Stream`].
    pub(crate) breaks: [Breaks; 2],
}

/// Where a rank's output may be cut, for another's to come between.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Breaks {
    Anywhere,
    AtNewline,
    /// So that a progress bar shows on a terminal.
    AlsoAtReturn,
}

/// How often a supervisor asks for an echo.
pub(crate) fn beat(link_grace: Duration) -> Duration {
    (link_grace / 4).min(Duration::from_secs(1))
}

/// From a beat to the end of the lease that its echo gives. The link may fail just before the next beat.
pub(crate) fn lease(link_grace: Duration) -> Duration {
    link_grace + beat(link_grace) * 2
}

/// It ends in a newline, since `srun` holds output back until one comes.
pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes =
        postcard::to_extend(message, [MAGIC, &[0; 4]].concat()).map_err(io::Error::other)?;
    let length = (bytes.len() - HEADER_BYTES) as u32;
    bytes[MAGIC.len()..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    bytes.push(b'\n');
    Ok(bytes)
}

/// Takes the first whole message out of `buffer`.
pub(crate) fn decode<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> io::Result<Option<T>> {
    let start =
        memchr::memmem::find(buffer, MAGIC).unwrap_or(buffer.len().saturating_sub(MAGIC.len() - 1));
    buffer.drain(..start);
    let Some(length) = buffer.get(MAGIC.len()..).and_then(<[u8]>::first_chunk) else {
        return Ok(None);
    };
    let (end, garbled) = (HEADER_BYTES + u32::from_le_bytes(*length) as usize, || {
        io::Error::other("garbled")
    });
    match buffer.get(end) {
        None if end <= MAX_BYTES => Ok(None),
        Some(b'\n') => {
            let message =
                postcard::from_bytes(&buffer[HEADER_BYTES..end]).map_err(|_| garbled())?;
            buffer.drain(..=end);
            Ok(Some(message))
        }
        _ => Err(garbled()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_whole_byte_by_byte_and_between_chatter() {
        let messages = [MAGIC.to_vec(), Vec::new(), vec![b'\n'; 300]];
        let frames = messages
            .iter()
            .map(|message| [&b"hello\n\0r"[..], &encode(message).unwrap()].concat());
        let (mut buffer, mut heard) = (Vec::new(), Vec::<Vec<u8>>::new());
        for byte in frames.flatten() {
            buffer.push(byte);
            heard.extend(decode(&mut buffer).unwrap());
        }
        assert_eq!(heard, messages);
    }

    #[test]
    fn a_message_that_is_too_long_or_has_text_in_it_is_refused() {
        assert!(decode::<Notice>(&mut [MAGIC, &[0xff; 4]].concat()).is_err());
        let mut frame = encode(&Notice::Output(Stream::Out, ByteBuf::from(*b"abc"))).unwrap();
        frame.insert(frame.len() - 2, b'x');
        assert!(decode::<Notice>(&mut frame).is_err());
    }
}
