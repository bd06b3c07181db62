//! How a value is stored in NATS: as JSON with a `version` key, in gzip.

use std::io::Read;

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// Why a stored value cannot be read. The message follows a plural, such as "the claims".
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnpackError {
    #[error("are damaged")]
    Damaged,
    #[error("are in version {0} of the format, of a later release")]
    LaterVersion(u32),
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    // Neither step can fail: our values have only string keys, and all is in memory.
    let json = serde_json::to_vec(value).unwrap_or_default();
    let mut packed = Vec::new();
    let _ = GzEncoder::new(json.as_slice(), Compression::fast()).read_to_end(&mut packed);
    packed
}

/// Reads a value, unless its format is later than `known_version`.
pub(crate) fn unpack<T: DeserializeOwned>(
    packed: &[u8],
    known_version: u32,
) -> Result<T, UnpackError> {
    let mut json = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .map_err(|_| UnpackError::Damaged)?;

    // Rollcall writes the version first, which spares a reader a second pass over the whole value.
    let own_start = format!(r#"{{"version":{known_version},"#);
    if !json.starts_with(own_start.as_bytes()) {
        let Versioned { version } =
            serde_json::from_slice(&json).map_err(|_| UnpackError::Damaged)?;
        if version > known_version {
            return Err(UnpackError::LaterVersion(version));
        }
    }
    serde_json::from_slice(&json).map_err(|_| UnpackError::Damaged)
}
