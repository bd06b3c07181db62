//! The stored formats of a detached job: `job.json`, and `end.json` with its exit code.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::base::{AtPath, SpoolError, hostname, now_ms};

pub(super) const RECORD_FILE: &str = "job.json";
pub(super) const END_FILE: &str = "end.json";
const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub id: String,
    pub name: Option<String>,
    pub user: String,
    pub command: Vec<String>,
    /// The nodes on which the job runs or has run. There are none while it waits for its start.
    pub nodes: Vec<String>,
    pub created_ms: u64,
    pub(super) keeper: KeeperProcess,
}

/// What tells a process from every other, on any machine and after any reboot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct KeeperProcess {
    pub(super) hostname: String,
    boot_id: String,
    pub(super) pid: i32,
    /// When the process started, in clock ticks since the boot.
    start_ticks: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct End {
    pub(super) exit_code: u8,
    pub(super) ended_ms: u64,
    /// How much output could not be written to the log.
    pub(super) unlogged_bytes: u64,
}

/// A record's version alone. It is read first, since another version may have other keys.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Record {
    /// The record of a job that this process keeps, and that has not started.
    pub fn new(id: &str, name: Option<&str>, user: String, command: Vec<String>) -> Self {
        let pid = std::process::id() as i32;
        Self {
            version: VERSION,
            id: id.into(),
            name: name.map(Into::into),
            user,
            command,
            nodes: Vec::new(),
            created_ms: now_ms(),
            keeper: KeeperProcess {
                hostname: hostname(),
                boot_id: boot_id(),
                pid,
                start_ticks: start_ticks_of(pid).unwrap_or_default(),
            },
        }
    }

    /// The host name of the machine that keeps the job.
    pub fn keeper_hostname(&self) -> &str {
        &self.keeper.hostname
    }

    /// The record in a job's directory, or `None` if that has none.
    pub(super) fn read(directory: &Path) -> Result<Option<Self>, SpoolError> {
        let path = directory.join(RECORD_FILE);
        let content = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.at(&path)?,
        };
        let parse = || {
            let Versioned { version } = serde_json::from_slice(&content)?;
            if version != VERSION {
                let message = format!("it has version {version}, which is a later release's");
                return Err(io::Error::other(message));
            }
            Ok(Some(serde_json::from_slice(&content)?))
        };
        parse().at(&path)
    }
}

impl End {
    /// How the job in `directory` has ended. Until then the file is blank.
    pub(super) fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(directory.join(END_FILE)).ok()?).ok()
    }
}

impl KeeperProcess {
    /// Whether the process runs, and on this machine. The host name may have changed meanwhile.
    pub(super) fn runs_here(&self) -> bool {
        self.boot_id == boot_id() && start_ticks_of(self.pid) == Some(self.start_ticks)
    }
}

fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

/// When the process with this id has started, unless it has ended.
fn start_ticks_of(pid: i32) -> Option<u64> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    (stat.state != 'Z').then_some(stat.starttime)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_VERSION: &str = r#"{
        "version": 1, "id": "3f9c2a41be", "name": "train", "user": "ana",
        "command": ["python", "train.py"], "nodes": ["gpu2"], "created_ms": 1798761600000,
        "keeper": {"hostname": "gpu2", "boot_id": "b", "pid": 4711, "start_ticks": 99}
    }"#;

    fn read(json: &str) -> Result<Option<Record>, SpoolError> {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(RECORD_FILE), json).unwrap();
        Record::read(directory.path())
    }

    #[test]
    fn a_record_of_the_first_version_is_read_whole_and_one_of_a_later_is_named_as_such() {
        let record = read(FIRST_VERSION).unwrap().unwrap();
        let stored: serde_json::Value = serde_json::from_str(FIRST_VERSION).unwrap();
        assert_eq!(serde_json::to_value(record).unwrap(), stored);

        let error = read(r#"{"version": 2}"#).unwrap_err().to_string();
        assert!(
            error.ends_with("it has version 2, which is a later release's"),
            "{error}"
        );
    }

    #[test]
    fn a_process_of_another_boot_or_start_is_not_the_keeper_although_it_has_its_id() {
        let own = Record::new("id", None, String::new(), Vec::new()).keeper;
        assert!(own.runs_here());
        let boot_id = "another".into();
        assert!(
            !KeeperProcess {
                boot_id,
                ..own.clone()
            }
            .runs_here()
        );
        assert!(
            !KeeperProcess {
                start_ticks: own.start_ticks + 1,
                ..own
            }
            .runs_here()
        );
    }
}
