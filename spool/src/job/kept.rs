//! The keeper's side of a job's directory.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rollcall_support::file::write_atomically;

use super::listing::remove_old_jobs;
use super::log::LogWriter;
use super::record::{END_FILE, End, RECORD_FILE, Record};
use crate::base::{AtPath, Shelf, Spool, SpoolError, now_ms};

/// The file for the job's end is written blank at the start, since the disk may be full by then.
const END_BYTES: usize = 128;

#[derive(Debug)]
pub struct KeptJob {
    directory: PathBuf,
    record: Record,
    end_file: File,
}

impl KeptJob {
    /// Makes the directory of a job that this process keeps.
    pub fn create(spool: &Spool, record: Record) -> Result<(Self, LogWriter), SpoolError> {
        remove_old_jobs(spool);
        // Where homes are shared, the caller's record of a job lies beside that of the node which
        // takes it over.
        let name = format!("{}-{:04x}", record.id, fastrand::u16(..));
        let directory = spool.create(Shelf::Jobs, &name)?;
        let fill = || {
            let end_path = directory.join(END_FILE);
            let end_file = File::create_new(&end_path).at(&end_path)?;
            end_file.write_all_at(&[b' '; END_BYTES], 0).at(&end_path)?;
            let log = LogWriter::create(&directory)?;
            let job = Self {
                directory: directory.clone(),
                record,
                end_file,
            };
            job.write_record()?;
            Ok((job, log))
        };
        let created = fill();
        if created.is_err() {
            let _ = fs::remove_dir_all(&directory);
        }
        created
    }

    /// Notes the nodes on which the job now runs. A full disk is no reason to end the job, so a
    /// failure only leaves the record as it was.
    pub fn set_nodes(&mut self, nodes: Vec<String>) {
        self.record.nodes = nodes;
        let _ = self.write_record();
    }

    fn write_record(&self) -> Result<(), SpoolError> {
        let path = self.directory.join(RECORD_FILE);
        let content = serde_json::to_vec_pretty(&self.record).map_err(io::Error::from);
        write_atomically(&path, &content.at(&path)?, None).at(&path)
    }

    /// Notes the job's end. If that fails, the job will be listed as lost.
    pub fn end(self, exit_code: u8, unlogged_bytes: u64) {
        let end = End {
            exit_code,
            ended_ms: now_ms(),
            unlogged_bytes,
        };
        let json = serde_json::to_vec(&end).unwrap_or_default();
        let _ = self.end_file.write_all_at(&json, 0);
        let _ = self.end_file.sync_all();
    }

    /// Removes the directory of a job that has never started, or that another keeper now has.
    pub fn discard(self) {
        let _ = fs::remove_file(self.directory.join(RECORD_FILE));
        // Over NFS, a directory with an open file cannot be removed.
        drop(self.end_file);
        let _ = fs::remove_dir_all(&self.directory);
    }
}
