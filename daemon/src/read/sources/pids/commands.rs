//! Command lines. Reading one blocks while its process is stuck in the kernel, so they are a source apart.

use std::collections::HashMap;
use std::time::Duration;

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::text;
use crate::read::source::{Needs, ReadRequest, Source};

const MAX_COMMAND_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = HashMap<u32, String>;
    const NAME: &'static str = "cmdline";
    const NEEDED_BY: Needs = &[];
    const DECIDES_PLACEMENT: bool = false;
    const PATIENCE: Duration = Duration::from_millis(80);
    const STALE_LIMIT: Duration = max_age::SLOW;

    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        (request.settings.command_lines && request.sections.contains(Section::Pids))
            .then_some(max_age::SAMPLE)
    }

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        commands: &mut Self::Value,
    ) -> Result<(), ReadError> {
        let pids = files.numbered("proc", "")?;
        let command = |pid| {
            // It is most often a process that waits for I/O whose memory is locked.
            let (_, after_name) =
                super::split_at_name(files.read(&format!("proc/{pid}/stat")).ok()?)?;
            if after_name.starts_with(b" D") {
                return None;
            }
            let arguments = files
                .read(&format!("proc/{pid}/cmdline"))
                .ok()
                .filter(|bytes| !bytes.is_empty())?;
            Some((
                pid,
                text(&arguments[..arguments.len().min(MAX_COMMAND_BYTES)])
                    .replace('\0', " ")
                    .trim_end()
                    .to_owned(),
            ))
        };
        *commands = pids.into_iter().filter_map(command).collect();
        Ok(())
    }
}
