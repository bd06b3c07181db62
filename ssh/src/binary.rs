//! The program that is brought to nodes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::sharing;

const CHUNK_BYTES: usize = 128 << 10;

/// It stays open, so that a new build in its place does not mix into a copy.
pub(crate) struct Binary {
    file: File,
    pub(crate) bytes: u64,
    pub(crate) sha256: String,
    /// As `uname -m` starts, if it is one that we know.
    pub(crate) machine: Option<&'static str>,
}

pub(crate) fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn machine(header: &[u8; 20]) -> Option<&'static str> {
    match (
        &header[..4],
        header[5],
        u16::from_le_bytes([header[18], header[19]]),
    ) {
        (b"\x7fELF", 1, 62) => Some("x86_64"),
        (b"\x7fELF", 1, 183) => Some("aarch64"),
        (b"\x7fELF", 1, 21) => Some("ppc64le"),
        (b"\x7fELF", 1, 243) => Some("riscv"),
        _ => None,
    }
}

fn digest(mut file: &File) -> io::Result<String> {
    let (mut hasher, mut chunk) = (Sha256::new(), vec![0; CHUNK_BYTES]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex(&hasher.finalize())),
            count => hasher.update(&chunk[..count]),
        }
    }
}

impl Binary {
    /// The hash is remembered, since it would cost more than a login on a shared connection.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let (file, mut header) = (File::open(path)?, [0; 20]);
        let about = file.metadata()?;
        file.read_at(&mut header, 0)?;
        let name = format!(
            "sha256-{}-{}-{}.{}",
            about.dev(),
            about.ino(),
            about.ctime(),
            about.ctime_nsec()
        );
        let note = sharing::directory().map(|directory| directory.join(name));
        let sha256 = match note.map(|note| (fs::read_to_string(&note).unwrap_or_default(), note)) {
            Some((known, _))
                if known.len() == 64 && known.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                known
            }
            Some((_, note)) => digest(&file).inspect(|sha256| _ = fs::write(note, sha256))?,
            None => digest(&file)?,
        };
        Ok(Self {
            file,
            bytes: about.len(),
            sha256,
            machine: machine(&header),
        })
    }

    /// Fails once nothing has been taken for `patience`.
    pub(crate) async fn send(
        &self,
        mut to: impl AsyncWrite + Unpin,
        patience: Duration,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        for offset in (0..self.bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(self.bytes - offset).min(CHUNK_BYTES as u64) as usize];
            self.file.read_exact_at(chunk, offset)?;
            tokio::time::timeout(patience, to.write_all(chunk)).await??;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_follows_the_content_when_the_file_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let (path, draft) = (
            directory.path().join("program"),
            directory.path().join("draft"),
        );
        fs::write(&path, "").unwrap();
        assert!(
            Binary::open(&path)
                .unwrap()
                .sha256
                .starts_with("e3b0c44298fc1c14")
        );
        fs::write(&draft, "abc")
            .and_then(|()| fs::rename(&draft, &path))
            .unwrap();
        for _ in 0..2 {
            assert!(
                Binary::open(&path)
                    .unwrap()
                    .sha256
                    .starts_with("ba7816bf8f01cfea")
            );
        }
    }
}
