//! Keeps a user's findings from one run of the doctor to the next.

use std::io;
use std::path::{Path, PathBuf};

use rollcall_support::file::write_atomically;
use rollcall_support::os::state_home;
use rollcall_support::slow_file::{USUAL_TIMEOUT, access_within, read_within};
use serde::{Deserialize, Serialize};

use crate::doctor::FindingLog;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<Findings> {
    version: u32,
    findings: Findings,
}

/// The file holds nothing but times. So a log that cannot be read starts anew, and one that cannot
/// be written is dropped. Both methods block.
pub(super) struct LogFile {
    /// `None` if the file must not be written.
    path: Option<PathBuf>,
    stored: FindingLog,
}

impl LogFile {
    pub(super) fn open() -> Self {
        Self::at(state_home().map(|home| home.join("rollcall/findings.json")))
    }

    fn at(mut path: Option<PathBuf>) -> Self {
        let bytes = path
            .as_ref()
            .and_then(|path| read_within(path, USUAL_TIMEOUT).ok());
        let bytes = bytes.unwrap_or_default();
        let header = serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(&bytes);
        let mut stored = FindingLog::default();
        if header.is_ok_and(|header| header.version > VERSION) {
            path = None;
        } else if let Ok(file) = serde_json::from_slice::<Stored<FindingLog>>(&bytes) {
            stored = file.findings;
        }
        Self { path, stored }
    }

    pub(super) fn log(&self) -> FindingLog {
        self.stored.clone()
    }

    pub(super) fn save(self, log: FindingLog) {
        if let Some(path) = self.path.filter(|_| log != self.stored) {
            let _ = access_within(&path, USUAL_TIMEOUT, move |path| write(path, &log));
        }
    }
}

fn write(path: &Path, findings: &FindingLog) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    let stored = Stored {
        version: VERSION,
        findings,
    };
    write_atomically(path, &serde_json::to_vec_pretty(&stored)?, None)
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::model::Cluster;

    use super::*;
    use crate::doctor::Doctor;

    /// Runs a doctor on a node that is down, and returns since when that is known.
    fn since_after_run(path: &Path, now_unix_s: u64) -> Option<u64> {
        let xml = b"<cluster><node name='n1' state='down'/></cluster>";
        let cluster = Cluster::from_xml(xml).unwrap();
        let file = LogFile::at(Some(path.into()));
        let mut log = file.log();
        let findings = log.observe(&cluster, Doctor::default().examine(&cluster), now_unix_s);
        file.save(log);
        findings[0].since_unix_s
    }

    #[test]
    fn version_1_is_read_a_damaged_file_starts_anew_and_a_later_one_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("findings.json");
        let version_1 = r#"{"version": 1, "findings": [{"node": "n1", "port": null,
            "kind": "down", "since_unix_s": 5, "last_unix_s": 6, "slurm_asked_unix_s": null}]}"#;
        std::fs::write(&path, version_1).unwrap();
        assert_eq!(since_after_run(&path, 100), Some(5));

        std::fs::write(&path, "{").unwrap();
        assert_eq!(since_after_run(&path, 200), Some(200));
        assert_eq!(since_after_run(&path, 300), Some(200));

        let later = r#"{"version": 2, "findings": {}}"#;
        std::fs::write(&path, later).unwrap();
        assert_eq!(since_after_run(&path, 400), Some(400));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), later);
    }
}
