//! The processes' command lines.
//!
//! Reading one blocks while its process is stuck in the kernel. They are a source of their own, so
//! that the list of processes does not wait for them.

use std::collections::HashMap;
use std::time::Duration;

use rollcall_schemas::Section;

use super::stat;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::text;
use crate::read::source::{Needs, ReadRequest, Source};

const MAX_COMMAND_BYTES: usize = 256;
/// The state of a process in uninterruptible sleep, which is most often waiting for I/O.
const DISK_SLEEP: char = 'D';

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// The command line of each pid.
    type Value = HashMap<u32, String>;
    const NAME: &'static str = "cmdline";
    const NEEDED_BY: Needs = &[];
    const DECIDES_PLACEMENT: bool = false;
    const PATIENCE: Duration = Duration::from_millis(80);
    const STALE_LIMIT: Duration = max_age::SLOW;

    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        let is_needed = request.settings.command_lines && request.sections.contains(Section::Pids);
        is_needed.then_some(max_age::SAMPLE)
    }

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        commands: &mut Self::Value,
    ) -> Result<(), ReadError> {
        let pids = files.numbered("proc", "")?;
        *commands = HashMap::new();
        for pid in pids {
            if let Some(command) = read_command(files, pid) {
                commands.insert(pid, command);
            }
        }
        Ok(())
    }
}

/// The start of a process's arguments, joined by spaces. A kernel thread has none.
pub(super) fn read_command(files: &mut Files, pid: u32) -> Option<String> {
    // The read needs a lock on the process's memory, which a process in this state may be holding.
    if stat::read(files, pid)?.state == Some(DISK_SLEEP) {
        return None;
    }
    let arguments = files.read(&format!("proc/{pid}/cmdline")).ok()?;
    if arguments.is_empty() {
        return None;
    }
    let start = &arguments[..arguments.len().min(MAX_COMMAND_BYTES)];
    Some(text(start).replace('\0', " ").trim_end().to_owned())
}
