//! /proc/diskstats.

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
            let Some(name) = words.nth(2) else { continue };
            let mut counters: [_; 11] = std::array::from_fn(|_| words.next().and_then(number));
            // Before Linux 2.6.25, a partition has four columns.
            if let [
                reads,
                read_sectors,
                writes,
                write_sectors,
                None,
                None,
                None,
                None,
                None,
                None,
                None,
            ] = counters
            {
                counters = [
                    reads,
                    None,
                    read_sectors,
                    None,
                    writes,
                    None,
                    write_sectors,
                    None,
                    None,
                    None,
                    None,
                ];
            }
            let disk = disks.item();
            set_text(&mut disk.name, name);
            [
                disk.reads,
                disk.reads_merged,
                disk.read_sectors,
                disk.read_ms,
                ..,
            ] = counters;
            [
                ..,
                disk.writes,
                disk.writes_merged,
                disk.write_sectors,
                disk.write_ms,
                _,
                _,
                _,
            ] = counters;
            [.., disk.in_flight, disk.busy_ms, disk.weighted_ms] = counters;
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
    fn rows_of_old_and_new_kernels_are_read() {
        let text = " 8 0 sda 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17\n 8 1 sda1 21 22 23 24\n";
        let disks = Tree::new(&[("proc/diskstats", text)])
            .read::<Reader>()
            .unwrap()
            .disks;
        assert_eq!(
            [
                disks[0].read_sectors,
                disks[0].writes,
                disks[0].write_ms,
                disks[0].weighted_ms
            ],
            [3, 5, 8, 11].map(Some)
        );
        assert_eq!(
            [
                disks[1].read_sectors,
                disks[1].write_sectors,
                disks[1].busy_ms
            ],
            [Some(22), Some(24), None]
        );
    }
}
