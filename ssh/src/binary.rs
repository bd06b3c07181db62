//! The program that is copied to nodes.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::runtime_directory;

pub(crate) const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
const CHUNK_BYTES: usize = 128 << 10;
const SHA256_DIGITS: usize = 64;

/// A program's file. It stays open, so that a new build in its place does not mix into a copy.
pub(crate) struct Binary {
    file: File,
    pub(crate) bytes: u64,
    /// In hexadecimal.
    pub(crate) sha256: String,
    /// How `uname -m` starts on the machines that can run it, if that is known.
    pub(crate) architecture: Option<&'static str>,
}

impl Binary {
    /// Opens and hashes a program. It blocks.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Self {
            bytes: metadata.len(),
            architecture: architecture(&file)?,
            sha256: cached_sha256(&file, &metadata)?,
            file,
        })
    }

    /// Writes the whole program to `node`. It fails once a chunk has taken `stall_timeout`.
    pub(crate) async fn send(
        &self,
        mut node: impl AsyncWrite + Unpin,
        stall_timeout: Duration,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        for offset in (0..self.bytes).step_by(CHUNK_BYTES) {
            let length = (self.bytes - offset).min(CHUNK_BYTES as u64);
            let chunk = &mut buffer[..length as usize];
            self.file.read_exact_at(chunk, offset)?;
            tokio::time::timeout(stall_timeout, node.write_all(chunk)).await??;
        }
        Ok(())
    }
}

/// The architecture that a little-endian ELF file's header names.
fn architecture(file: &File) -> io::Result<Option<&'static str>> {
    let mut header = [0; 20];
    file.read_at(&mut header, 0)?;
    let is_little_endian_elf = header.starts_with(&ELF_MAGIC) && header[5] == 1;
    if !is_little_endian_elf {
        return Ok(None);
    }
    let e_machine = u16::from_le_bytes([header[18], header[19]]);
    Ok(match e_machine {
        62 => Some("x86_64"),
        183 => Some("aarch64"),
        21 => Some("ppc64le"),
        243 => Some("riscv"),
        _ => None,
    })
}

/// The file's hash. It is remembered between runs, since hashing would cost more than a login on a
/// shared connection.
fn cached_sha256(file: &File, metadata: &Metadata) -> io::Result<String> {
    let Some(directory) = runtime_directory::find() else {
        return sha256(file);
    };
    // Any change to the file changes its inode or its ctime, and so this name.
    let cache = directory.join(format!(
        "sha256-{}-{}-{}.{}",
        metadata.dev(),
        metadata.ino(),
        metadata.ctime(),
        metadata.ctime_nsec()
    ));
    let cached = fs::read_to_string(&cache).unwrap_or_default();
    if cached.len() == SHA256_DIGITS && cached.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(cached);
    }
    let hash = sha256(file)?;
    // A failed or partial write only means that the next run hashes again.
    let _ = fs::write(cache, &hash);
    Ok(hash)
}

fn sha256(file: &File) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(CHUNK_BYTES, file);
    let mut hasher = Sha256::new();
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(format!("{:x}", hasher.finalize()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_follows_the_content_when_the_file_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join("program");
        let hash = || Binary::open(&program).unwrap().sha256;

        fs::write(&program, "").unwrap();
        assert!(hash().starts_with("e3b0c44298fc1c14"));

        let new_build = directory.path().join("new build");
        fs::write(&new_build, "abc").unwrap();
        fs::rename(&new_build, &program).unwrap();
        assert!(hash().starts_with("ba7816bf8f01cfea"));
        assert!(hash().starts_with("ba7816bf8f01cfea"), "from the cache");
    }
}
