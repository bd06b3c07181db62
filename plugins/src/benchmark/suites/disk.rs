//! A scratch disk: large writes that are flushed, and reads that bypass the page cache. The files
//! have no name, so nothing is left behind.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use crate::benchmark::error::BenchError;
use crate::benchmark::figure::Figure;
use crate::benchmark::harness::{Kernel, measure};
use crate::benchmark::resources::Resources;
use crate::benchmark::scope::Scope;

const BLOCK_BYTES: usize = 8 << 20;
/// The blocks in the files of all threads together.
const TOTAL_BLOCKS: usize = 32;
/// Each thread gets two blocks or more.
const MAX_THREADS: usize = TOTAL_BLOCKS / 2;
const REPEAT_TIME: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
enum Direction {
    Write,
    Read,
}

pub(super) fn run(resources: &Resources, mut scope: Scope<'_>) -> Result<Vec<Figure>, BenchError> {
    scope.cpus = &scope.cpus[..scope.threads().min(MAX_THREADS)];
    let blocks = TOTAL_BLOCKS / scope.threads();

    let mut figures = Vec::new();
    for (name, direction) in [
        ("disk.write", Direction::Write),
        ("disk.read", Direction::Read),
    ] {
        let rates = measure(scope, REPEAT_TIME, || {
            ScratchFile::new(&resources.scratch, blocks, direction)
        })?;
        figures.push(Figure::giga(name, scope, "GB/s", &rates));
    }
    Ok(figures)
}

struct ScratchFile<'a> {
    directory: &'a Path,
    file: File,
    blocks: usize,
    /// What is being measured.
    direction: Direction,
    /// What a block holds. It is random, so that compression does not help.
    content: Vec<u8>,
    read_buffer: Vec<u8>,
    steps_done: usize,
}

impl<'a> ScratchFile<'a> {
    fn new(directory: &'a Path, blocks: usize, direction: Direction) -> Result<Self, BenchError> {
        let file = tempfile::tempfile_in(directory).map_err(|cause| io_error(directory, cause))?;
        let mut content = vec![0; BLOCK_BYTES];
        fastrand::fill(&mut content);

        let mut scratch = Self {
            directory,
            file,
            blocks,
            direction,
            content,
            read_buffer: vec![0; BLOCK_BYTES],
            steps_done: 0,
        };
        for block in 0..blocks {
            scratch.write(block)?;
        }
        Ok(scratch)
    }

    fn write(&mut self, block: usize) -> Result<(), BenchError> {
        let offset = self.select(block);
        self.file
            .write_all_at(&self.content, offset)
            .and_then(|()| self.file.sync_data())
            .map_err(|cause| io_error(self.directory, cause))?;
        self.drop_from_page_cache(offset);
        Ok(())
    }

    fn read_and_compare(&mut self, block: usize) -> Result<(), BenchError> {
        let offset = self.select(block);
        self.file
            .read_exact_at(&mut self.read_buffer, offset)
            .map_err(|cause| io_error(self.directory, cause))?;
        self.drop_from_page_cache(offset);

        if self.read_buffer != self.content {
            return Err(BenchError::WrongResult(
                "a block read back differs from what was written",
            ));
        }
        Ok(())
    }

    /// Makes `content` that of `block`, and returns the block's offset in the file. A block starts
    /// with its offset, so that no two are the same.
    fn select(&mut self, block: usize) -> u64 {
        let offset = (block * BLOCK_BYTES) as u64;
        self.content[..8].copy_from_slice(&offset.to_le_bytes());
        offset
    }

    fn drop_from_page_cache(&self, offset: u64) {
        let length = NonZero::new(BLOCK_BYTES as u64);
        let _ = fadvise(&self.file, offset, length, Advice::DontNeed);
    }
}

impl Kernel for ScratchFile<'_> {
    fn step(&mut self) -> Result<f64, BenchError> {
        self.steps_done += 1;
        let block = self.steps_done % self.blocks;
        match self.direction {
            Direction::Write => self.write(block)?,
            Direction::Read => self.read_and_compare(block)?,
        }
        Ok(BLOCK_BYTES as f64)
    }

    fn check(&mut self) -> Result<(), BenchError> {
        for block in 0..self.blocks {
            self.read_and_compare(block)?;
        }
        Ok(())
    }
}

fn io_error(directory: &Path, cause: io::Error) -> BenchError {
    BenchError::system(format!("use a file in {}", directory.display()), cause)
}
