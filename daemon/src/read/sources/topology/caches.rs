//! The sizes of a CPU's caches.

use rollcall_schemas::text::Bytes;

use super::cpus::CPUS;
use crate::read::files::Files;

/// The caches that hold data. Those for instructions alone are left out.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Caches {
    pub(crate) l1d_bytes: Option<u64>,
    pub(crate) l2_bytes: Option<u64>,
    pub(crate) l3_bytes: Option<u64>,
}

/// The caches of one CPU, up to `last_level`.
pub(super) fn read_caches(files: &mut Files, cpu: u32, last_level: u64) -> Caches {
    let mut caches = Caches::default();
    let all_caches = format!("{CPUS}/cpu{cpu}/cache");
    for index in files.numbered(&all_caches, "index").unwrap_or_default() {
        let directory = format!("{all_caches}/index{index}");
        let size_bytes = match files.number(&format!("{directory}/level")) {
            Some(level) if level > last_level => continue,
            Some(1) => &mut caches.l1d_bytes,
            Some(2) => &mut caches.l2_bytes,
            Some(3) => &mut caches.l3_bytes,
            _ => continue,
        };
        if files.text(&format!("{directory}/type")) != Some("Instruction") {
            *size_bytes = files
                .text(&format!("{directory}/size"))
                .and_then(parse_size);
        }
    }
    caches
}

/// The bytes in a text such as `32K`. A size of 0 means that the firmware does not know.
fn parse_size(text: &str) -> Option<u64> {
    let Bytes(bytes) = text.parse().ok()?;
    (bytes > 0).then_some(bytes)
}
