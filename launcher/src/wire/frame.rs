//! Turns messages into bytes and back.
//!
//! A frame has four bytes of magic, four of length, the message in postcard's format, and a line
//! feed.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// With this a reader can skip what a login script's background job prints between frames.
const MAGIC: &[u8] = b"\0rc\x02";
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();
/// This is above the kernel's limit on a program's arguments and variables.
const MAX_FRAME_BYTES: usize = 64 << 20;

/// The bytes are no frame, so nothing after them can be trusted.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its messages are garbled; does a login script print in the background?")]
pub(crate) struct Garbled;

/// Appends the frame of `message` to `bytes`.
pub(crate) fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) -> io::Result<()> {
    let start = bytes.len();
    bytes.extend_from_slice(MAGIC);
    bytes.extend_from_slice(&0_u32.to_le_bytes());
    if let Err(error) = postcard::to_io(message, &mut *bytes) {
        bytes.truncate(start);
        return Err(io::Error::other(error));
    }
    let length = (bytes.len() - start - HEADER_BYTES) as u32;
    bytes[start + MAGIC.len()..start + HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    // `srun` holds output back until a line feed comes.
    bytes.push(b'\n');
    Ok(())
}

/// Takes the first whole message out of `buffer`, if it has one.
pub(crate) fn decode<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> Result<Option<T>, Garbled> {
    // The last few bytes may be the start of the magic.
    let chatter = buffer.len().saturating_sub(MAGIC.len() - 1);
    buffer.drain(..memchr::memmem::find(buffer, MAGIC).unwrap_or(chatter));

    let Some(length) = buffer.get(MAGIC.len()..).and_then(<[u8]>::first_chunk) else {
        return Ok(None);
    };
    let end = HEADER_BYTES + u32::from_le_bytes(*length) as usize;
    match buffer.get(end) {
        None if end <= MAX_FRAME_BYTES => Ok(None),
        Some(b'\n') => {
            let message = postcard::from_bytes(&buffer[HEADER_BYTES..end]).map_err(|_| Garbled)?;
            buffer.drain(..=end);
            Ok(Some(message))
        }
        _ => Err(Garbled),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_whole_byte_by_byte_and_between_chatter() {
        let messages = [MAGIC.to_vec(), Vec::new(), vec![b'\n'; 300]];
        let mut sent = Vec::new();
        for message in &messages {
            sent.extend_from_slice(b"hello\n\0r");
            encode(message, &mut sent).unwrap();
        }

        let mut buffer = Vec::new();
        let mut heard = Vec::<Vec<u8>>::new();
        for byte in sent {
            buffer.push(byte);
            heard.extend(decode(&mut buffer).unwrap());
        }
        assert_eq!(heard, messages);
    }

    #[test]
    fn a_message_that_is_too_long_or_has_text_in_it_is_refused() {
        let mut too_long = [MAGIC, &[0xff; 4]].concat();
        assert_eq!(decode::<String>(&mut too_long), Err(Garbled));

        let mut frame = Vec::new();
        encode(&"abc", &mut frame).unwrap();
        frame.insert(frame.len() - 2, b'x');
        assert_eq!(decode::<String>(&mut frame), Err(Garbled));
    }
}
