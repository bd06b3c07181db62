//! Reads all records of a directory, and sweeps out those that have long expired.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use rollcall_support::file::is_draft;

use super::directory::{
    ClaimFile, Directory, Kind, is_out_of_descriptors, read_drain, system_time_s,
};
use super::lock::Turn;
use super::plain_file::modified_s;

use crate::claims::records::SWEEP_AFTER_S;
use crate::claims::{Lease, Ledger, StoreError};

/// The limit of live claims, drains and unreadable files together. Expired claims do not count.
const MAX_RECORDS: usize = 100_000;
/// Past this many files a mere reader sweeps too, or else it might never finish in time.
const CROWDED_FILES: usize = 10_000;

/// The file of a claim or a drain that cannot be read.
pub(super) struct UnreadableFile {
    pub(super) kind: Kind,
    pub(super) path: PathBuf,
    pub(super) cause: io::Error,
}

/// All that a directory holds.
#[derive(Default)]
pub(super) struct Contents {
    /// The records that can be read.
    pub(super) ledger: Ledger,
    /// The other records, in the order of their paths.
    pub(super) unreadable: Vec<UnreadableFile>,
}

impl Contents {
    /// Reads `directory`. A caller who has the `turn` also sweeps it.
    ///
    /// Files are swept as they are met, so even a scan that runs out of time shortens the next.
    pub(super) fn scan(directory: &Directory, turn: Option<&Turn>) -> Result<Self, StoreError> {
        let failure = |cause| StoreError::Io(directory.path.clone(), cause);
        let own_time_s = directory.own_time_s()?;
        let mut scan = Scan {
            directory,
            sweeps: turn.is_some(),
            contents: Self::default(),
        };
        scan.contents.ledger.now_s = own_time_s.unwrap_or_else(system_time_s);

        for (count, entry) in fs::read_dir(&directory.path).map_err(failure)?.enumerate() {
            if directory.is_overdue() {
                return Err(StoreError::Hung(directory.path.clone()));
            }
            if count == CROWDED_FILES && own_time_s.is_some() {
                scan.sweeps = true;
            }
            scan.visit(&entry.map_err(failure)?);
            if scan.contents.len() > MAX_RECORDS {
                let message = format!("it has over {MAX_RECORDS} claims and drains");
                return Err(failure(io::Error::other(message)));
            }
        }

        let mut contents = scan.contents;
        contents.unreadable.sort_by(|a, b| a.path.cmp(&b.path));
        let claims = &mut contents.ledger.claims;
        claims.sort_by(|a, b| a.granted_unix_s.total_cmp(&b.granted_unix_s));
        Ok(contents)
    }

    /// The ledger, if nothing is missing from it. A record that cannot be read may hold any node.
    pub(super) fn into_complete_ledger(self) -> Result<Ledger, StoreError> {
        let mut unreadable = self.unreadable.into_iter();
        match unreadable.next() {
            None => Ok(self.ledger),
            // The file is sound, so the message must not advise its removal.
            Some(first) if is_out_of_descriptors(&first.cause) => {
                Err(StoreError::Io(first.path, first.cause))
            }
            Some(first) => Err(StoreError::Unreadable {
                path: first.path,
                cause: first.cause,
                others: unreadable.len(),
            }),
        }
    }

    fn len(&self) -> usize {
        self.ledger.claims.len() + self.ledger.drains.len() + self.unreadable.len()
    }
}

/// A scan that is under way.
struct Scan<'a> {
    directory: &'a Directory,
    sweeps: bool,
    contents: Contents,
}

impl Scan<'_> {
    fn visit(&mut self, entry: &DirEntry) {
        let path = entry.path();
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let Some((kind, id)) = Kind::and_id_of(&name) else {
            // The writer of an old draft must have been killed.
            if self.sweeps && is_draft(&name) && self.is_older_than(entry, SWEEP_AFTER_S) {
                self.directory.remove_if_allowed(&path);
            }
            return;
        };

        let outcome = match kind {
            Kind::Claim => self.visit_claim(&path, id),
            Kind::Drain => self.visit_drain(&path, id),
            Kind::Confirmation => return self.visit_confirmation(&path, id),
        };
        let Err(cause) = outcome else {
            return;
        };
        let longest_life_s = Lease::LONGEST.as_secs_f64() + SWEEP_AFTER_S;
        if kind == Kind::Claim && self.is_older_than(entry, longest_life_s) {
            return;
        }
        let file = UnreadableFile { kind, path, cause };
        self.contents.unreadable.push(file);
    }

    fn visit_claim(&mut self, path: &Path, id: &str) -> io::Result<()> {
        let Some(stored) = ClaimFile::read(path, id)? else {
            return Ok(());
        };
        let renewed_s = stored.renewed_s();
        let ClaimFile { mut claim, file } = stored;
        // NFS keeps a file that is removed while it is open, under another name.
        drop(file);

        claim.expires_in_s = claim.seconds_left(renewed_s, self.contents.ledger.now_s);
        if claim.expires_in_s > 0.0 {
            claim.confirmation = self.directory.confirmation_of(&claim);
            self.contents.ledger.claims.push(claim);
        } else if self.sweeps && claim.expires_in_s < -SWEEP_AFTER_S {
            self.directory.remove_if_allowed(path);
        }
        Ok(())
    }

    fn visit_drain(&mut self, path: &Path, id: &str) -> io::Result<()> {
        if let Some(drain) = read_drain(path, id)? {
            self.contents.ledger.drains.push(drain);
        }
        Ok(())
    }

    /// A confirmation is read with its claim. Here it is only swept, once that claim is gone.
    fn visit_confirmation(&self, path: &Path, id: &str) {
        if self.sweeps && !self.directory.path_of(Kind::Claim, id).exists() {
            self.directory.remove_if_allowed(path);
        }
    }

    fn is_older_than(&self, file: &DirEntry, age_s: f64) -> bool {
        let Ok(metadata) = file.metadata() else {
            return false;
        };
        self.contents.ledger.now_s - modified_s(&metadata) > age_s
    }
}
