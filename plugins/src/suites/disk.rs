//! A scratch disk: large writes that are flushed, and reads past the page cache. The files have no name, so
//! nothing is left behind.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use super::Figures;
use crate::bench::{Bench, Scope};
use crate::harness::{BenchError, Figure, Kernel, measure};

const BLOCK_BYTES: usize = 8 << 20;
/// Of all threads together.
const BLOCKS: usize = 32;
const REPEAT: Duration = Duration::from_millis(400);

struct Disk<'a> {
    directory: &'a Path,
    file: File,
    /// Random, so that compression does not help.
    content: Vec<u8>,
    read_back: Vec<u8>,
    blocks: usize,
    done: usize,
    writes: bool,
}

fn failure(directory: &Path, cause: io::Error) -> BenchError {
    BenchError::system(format!("use a file in {}", directory.display()), cause)
}

impl<'a> Disk<'a> {
    fn new(directory: &'a Path, blocks: usize, writes: bool) -> Result<Self, BenchError> {
        let file = tempfile::tempfile_in(directory).map_err(|cause| failure(directory, cause))?;
        let mut content = vec![0; BLOCK_BYTES];
        fastrand::fill(&mut content);
        let mut disk = Self {
            directory,
            file,
            content,
            read_back: vec![0; BLOCK_BYTES],
            blocks,
            done: 0,
            writes,
        };
        (0..blocks).try_for_each(|block| disk.transfer(block, true))?;
        Ok(disk)
    }

    fn transfer(&mut self, block: usize, writes: bool) -> Result<(), BenchError> {
        let offset = (block * BLOCK_BYTES) as u64;
        self.content[..8].copy_from_slice(&offset.to_le_bytes());
        let outcome = if writes {
            self.file
                .write_all_at(&self.content, offset)
                .and_then(|()| self.file.sync_data())
        } else {
            self.file.read_exact_at(&mut self.read_back, offset)
        };
        outcome.map_err(|cause| failure(self.directory, cause))?;
        let _ = fadvise(
            &self.file,
            offset,
            NonZero::new(BLOCK_BYTES as u64),
            Advice::DontNeed,
        );
        BenchError::unless(
            writes || self.read_back == self.content,
            "a block read back differs from what was written",
        )
    }
}

impl Kernel for Disk<'_> {
    fn step(&mut self) -> Result<f64, BenchError> {
        self.done += 1;
        self.transfer(self.done % self.blocks, self.writes)
            .map(|()| BLOCK_BYTES as f64)
    }

    fn check(&mut self) -> Result<(), BenchError> {
        (0..self.blocks).try_for_each(|block| self.transfer(block, false))
    }
}

pub(super) fn run(bench: &Bench, scope: Scope<'_>) -> Figures {
    let scope = Scope {
        cpus: &scope.cpus[..scope.cpus.len().min(BLOCKS / 2)],
        ..scope
    };
    let figure = |(name, writes)| {
        let rates = measure(scope, REPEAT, || {
            Disk::new(&bench.scratch, BLOCKS / scope.cpus.len(), writes)
        })?;
        Ok(Figure::giga(name, scope, "GB/s", rates))
    };
    [("disk.write", true), ("disk.read", false)]
        .into_iter()
        .map(figure)
        .collect()
}
