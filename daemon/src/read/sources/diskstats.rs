//! The counters of each disk and partition, from /proc/diskstats.

use rollcall_schemas::Section;
use rollcall_schemas::model::Diskstats;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{Refill, lines, number, set_text, words};
use crate::read::source::{Needs, ReadRequest, Source};

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Diskstats;
    const NAME: &'static str = "diskstats";
    const NEEDED_BY: Needs = &[(
        &[Section::Diskstats, Section::Availability],
        max_age::SAMPLE,
    )];
    const DECIDES_PLACEMENT: bool = false;
    const HAS_RATES: bool = true;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        diskstats: &mut Diskstats,
    ) -> Result<(), ReadError> {
        let mut disks = Refill::new(&mut diskstats.disks);
        for mut words in lines(files.reread("proc/diskstats")?).map(words) {
            // The major and minor numbers come before the name.
            let Some(name) = words.nth(2) else { continue };
            let counters = counters(words);

            let disk = disks.next_item();
            set_text(&mut disk.name, name);
            disk.reads = counters[0];
            disk.reads_merged = counters[1];
            disk.read_sectors = counters[2];
            disk.read_ms = counters[3];
            disk.writes = counters[4];
            disk.writes_merged = counters[5];
            disk.write_sectors = counters[6];
            disk.write_ms = counters[7];
            disk.in_flight = counters[8];
            disk.busy_ms = counters[9];
            disk.weighted_ms = counters[10];
        }
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// The first eleven counters of a row, in the order of current kernels.
fn counters<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> [Option<u64>; 11] {
    let columns: [_; 11] = std::array::from_fn(|_| words.next().and_then(number));
    if columns[4..].iter().any(Option::is_some) {
        return columns;
    }

    // Before Linux 2.6.25, a partition has only these four columns.
    let [reads, read_sectors, writes, write_sectors, ..] = columns;
    let mut counters = [None; 11];
    counters[0] = reads;
    counters[2] = read_sectors;
    counters[4] = writes;
    counters[6] = write_sectors;
    counters
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn rows_of_old_and_new_kernels_are_read() {
        let text = " 8 0 sda 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17\n 8 1 sda1 21 22 23 24\n";
        let tree = Tree::new(&[("proc/diskstats", text)]);
        let disks = tree.read::<Reader>().unwrap().disks;

        let new = &disks[0];
        assert_eq!(new.read_sectors, Some(3));
        assert_eq!(new.writes, Some(5));
        assert_eq!(new.write_ms, Some(8));
        assert_eq!(new.weighted_ms, Some(11));

        let old = &disks[1];
        assert_eq!(old.read_sectors, Some(22));
        assert_eq!(old.write_sectors, Some(24));
        assert_eq!(old.busy_ms, None);
    }
}
