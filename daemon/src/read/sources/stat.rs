//! /proc/stat.

use rollcall_schemas::Section;
use rollcall_schemas::model::{CpuTimes, Stat};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, number, thread_count, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/stat";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Stat;
    const NAME: &'static str = "stat";
    const NEEDED_BY: Needs = &[(&[Section::Stat, Section::Availability], max_age::SAMPLE)];
    const HAS_RATES: bool = true;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        stat: &mut Stat,
    ) -> Result<(), ReadError> {
        let mut cpus = std::mem::take(&mut stat.cpus);
        cpus.clear();
        *stat = Stat::default();
        for mut words in lines(files.reread(PATH)?).map(words) {
            let Some(key) = words.next() else { continue };
            match key {
                b"cpu" => stat.total = Some(times(None, words)),
                [b'c', b'p', b'u', id @ ..] => {
                    cpus.extend(
                        number(id)
                            .and_then(|id| id.try_into().ok())
                            .map(|id| times(Some(id), words)),
                    );
                }
                b"intr" => stat.interrupts = words.next().and_then(number),
                b"ctxt" => stat.context_switches = words.next().and_then(number),
                b"btime" => stat.boot_unix_s = words.next().and_then(number),
                b"processes" => stat.forks = words.next().and_then(number),
                b"procs_running" => stat.procs_running = words.next().and_then(thread_count),
                b"procs_blocked" => stat.procs_blocked = words.next().and_then(thread_count),
                _ => {}
            }
        }
        // Rows are looked up by id, since there may be gaps.
        cpus.sort_unstable_by_key(|cpu| cpu.id);
        stat.cpus = cpus;
        if *stat == Stat::default() {
            return Err(ReadError::Format(PATH));
        }
        stat.ticks_per_s = Some(rustix::param::clock_ticks_per_second());
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

fn times<'a>(id: Option<u32>, mut words: impl Iterator<Item = &'a [u8]>) -> CpuTimes {
    CpuTimes::with(|t| {
        t.id = id;
        [
            t.user,
            t.nice,
            t.system,
            t.idle,
            t.iowait,
            t.irq,
            t.softirq,
            t.steal,
            t.guest,
            t.guest_nice,
        ] = std::array::from_fn(|_| words.next().and_then(number));
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn rows_keep_their_ids_and_an_absurd_field_is_lost_alone() {
        let text = "cpu  9 9 9 9\ncpu0 1 2 3 4 5 6 7 8 9 10\ncpu8 1 x 3 4\nctxt 77\nprocs_running 2\n\
                    procs_blocked 18446744073709551615\n";
        let stat = Tree::new(&[(PATH, text)]).read::<Reader>().unwrap();
        let [first, second] = &stat.cpus[..] else {
            panic!("{stat:?}")
        };
        assert_eq!(
            (first.id, first.steal, first.guest_nice),
            (Some(0), Some(8), Some(10))
        );
        assert_eq!(
            (second.id, second.nice, second.idle, second.iowait),
            (Some(8), None, Some(4), None)
        );
        assert_eq!(
            (
                stat.context_switches,
                stat.procs_running,
                stat.procs_blocked
            ),
            (Some(77), Some(2), None)
        );
    }
}
