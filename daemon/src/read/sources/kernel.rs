//! The kernel's files that hold one line of text: the host name, the boot id and the version.

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::text;
use crate::read::source::{Needs, ReadRequest, Source};

/// Far longer than any real line, and short enough that no reply grows much by it.
const MAX_LINE_BYTES: usize = 1024;

/// The node's host name.
#[derive(Default)]
pub(crate) struct Hostname;

impl Source for Hostname {
    type Value = String;
    const NAME: &'static str = "hostname";
    const NEEDED_BY: Needs = &[(&[Section::Identity], max_age::SAMPLE)];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        value: &mut String,
    ) -> Result<(), ReadError> {
        read_line(files, "proc/sys/kernel/hostname", value)
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// The random id that the kernel draws at each boot.
#[derive(Default)]
pub(crate) struct BootId;

impl Source for BootId {
    type Value = String;
    const NAME: &'static str = "boot_id";
    const NEEDED_BY: Needs = &[(&[Section::Status], max_age::RARE)];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        value: &mut String,
    ) -> Result<(), ReadError> {
        read_line(files, "proc/sys/kernel/random/boot_id", value)
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// The kernel's version, and how it was built.
#[derive(Default)]
pub(crate) struct Version;

impl Source for Version {
    type Value = String;
    const NAME: &'static str = "version";
    const NEEDED_BY: Needs = &[(&[Section::Version], max_age::RARE)];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        value: &mut String,
    ) -> Result<(), ReadError> {
        read_line(files, "proc/version", value)
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// Reads the line at `path` into `value`. It allocates only if the line has changed.
fn read_line(files: &mut Files, path: &'static str, value: &mut String) -> Result<(), ReadError> {
    let line = files.reread(path)?.trim_ascii();
    if line.is_empty() || line.len() > MAX_LINE_BYTES {
        return Err(ReadError::Format(path));
    }
    if value.as_bytes() != line {
        *value = text(line);
    }
    Ok(())
}
