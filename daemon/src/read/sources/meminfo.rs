//! /proc/meminfo.

use rollcall_schemas::Section;
use rollcall_schemas::model::Meminfo;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{Refill, lines, number, set_text, split_once};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/meminfo";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Meminfo;
    const NAME: &'static str = "meminfo";
    const NEEDED_BY: Needs = &[
        (
            &[Section::Meminfo, Section::Capability, Section::Availability],
            max_age::SAMPLE,
        ),
        (&[Section::Status], max_age::SLOW),
    ];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        meminfo: &mut Meminfo,
    ) -> Result<(), ReadError> {
        let mut fields = Refill::new(&mut meminfo.fields);
        for (name, value) in lines(files.reread(PATH)?).filter_map(|line| split_once(line, b':')) {
            let (bytes, count) = match value.strip_suffix(b"kB") {
                Some(kib) => (
                    number(kib.trim_ascii()).and_then(|kib| kib.checked_mul(1024)),
                    None,
                ),
                None => (None, number(value)),
            };
            if bytes.or(count).is_some() {
                let field = fields.item();
                set_text(&mut field.name, name);
                (field.bytes, field.count) = (bytes, count);
            }
        }
        if fields.is_empty() {
            Err(ReadError::Format(PATH))
        } else {
            Ok(())
        }
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn sizes_become_bytes_and_counts_stay_counts() {
        let text = "MemTotal:  16 kB\nMemFree: lots kB\nHuge: 18446744073709551615 kB\nHugePages_Total:  3";
        let meminfo = Tree::new(&[(PATH, text)]).read::<Reader>().unwrap();
        assert_eq!(meminfo.bytes("MemTotal"), Some(16_384));
        assert_eq!(
            (meminfo.bytes("MemFree"), meminfo.bytes("Huge")),
            (None, None)
        );
        assert_eq!(
            (meminfo.fields[1].bytes, meminfo.fields[1].count),
            (None, Some(3))
        );
    }
}
