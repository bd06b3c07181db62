//! The files that hold one line of text: host name, boot id and kernel version.

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse;
use crate::read::source::{Needs, ReadRequest, Source};

/// Far above any real one, and small enough that no reply grows by it.
const MAX_LINE_BYTES: usize = 1024;

macro_rules! one_line {
    ($($source:ident: $name:literal, $path:literal, $section:ident, $max_age:expr;)+) => {$(
        #[derive(Default)]
        pub(crate) struct $source;

        impl Source for $source {
            type Value = String;
            const NAME: &'static str = $name;
            const NEEDED_BY: Needs = &[(&[Section::$section], $max_age)];

            fn read(&mut self, files: &mut Files, _: &ReadRequest, value: &mut String) -> Result<(), ReadError> {
                let line = files.reread($path)?.trim_ascii();
                if line.is_empty() || line.len() > MAX_LINE_BYTES {
                    return Err(ReadError::Format($path));
                }
                if value.as_bytes() != line {
                    *value = parse::text(line);
                }
                Ok(())
            }

            fn only_rereads(&self, _: &ReadRequest) -> bool {
                true
            }
        }
    )+};
}

one_line! {
    Hostname: "hostname", "proc/sys/kernel/hostname", Identity, max_age::SAMPLE;
    BootId: "boot_id", "proc/sys/kernel/random/boot_id", Status, max_age::RARE;
    Version: "version", "proc/version", Version, max_age::RARE;
}
