//! Every size and count in /proc/meminfo, under the kernel's own names.

use rollcall_schemas::Section;
use rollcall_schemas::model::Meminfo;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{Refill, kib_as_bytes, lines, number, set_text, split_once};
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
        for line in lines(files.reread(PATH)?) {
            let Some((name, value)) = split_once(line, b':') else {
                continue;
            };
            // A size ends in `kB`. A count, such as that of huge pages, has no unit.
            let mut bytes = None;
            let mut count = None;
            match value.strip_suffix(b"kB") {
                Some(kib) => bytes = kib_as_bytes(kib.trim_ascii()),
                None => count = number(value),
            }
            if bytes.is_none() && count.is_none() {
                continue;
            }

            let field = fields.next_item();
            set_text(&mut field.name, name);
            field.bytes = bytes;
            field.count = count;
        }

        if fields.is_empty() {
            return Err(ReadError::Format(PATH));
        }
        Ok(())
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
        let text = "\
MemTotal:  16 kB
MemFree: lots kB
Huge: 18446744073709551615 kB
HugePages_Total:  3";
        let meminfo = Tree::new(&[(PATH, text)]).read::<Reader>().unwrap();
        assert_eq!(meminfo.bytes("MemTotal"), Some(16_384));
        assert_eq!(meminfo.bytes("MemFree"), None);
        assert_eq!(meminfo.bytes("Huge"), None);

        let huge_pages = &meminfo.fields[1];
        assert_eq!(huge_pages.bytes, None);
        assert_eq!(huge_pages.count, Some(3));
    }
}
