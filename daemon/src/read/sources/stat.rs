//! The time that each CPU has spent, and the scheduler's counters, from /proc/stat.

use rollcall_schemas::Section;
use rollcall_schemas::model::{CpuTimes, Stat};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{id, lines, number, thread_count, words};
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
        // The list's allocation is used again.
        let mut cpus = std::mem::take(&mut stat.cpus);
        cpus.clear();
        *stat = Stat::default();

        for mut words in lines(files.reread(PATH)?).map(words) {
            let Some(key) = words.next() else { continue };
            if let Some(cpu) = key.strip_prefix(b"cpu").and_then(id) {
                cpus.push(cpu_times(Some(cpu), words));
                continue;
            }
            match key {
                b"cpu" => stat.total = Some(cpu_times(None, words)),
                b"intr" => stat.interrupts = words.next().and_then(number),
                b"ctxt" => stat.context_switches = words.next().and_then(number),
                b"btime" => stat.boot_unix_s = words.next().and_then(number),
                b"processes" => stat.forks = words.next().and_then(number),
                b"procs_running" => stat.procs_running = words.next().and_then(thread_count),
                b"procs_blocked" => stat.procs_blocked = words.next().and_then(thread_count),
                _ => {}
            }
        }
        // The ids may have gaps, so a CPU's row is searched for by its id.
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

/// The ticks in one CPU's row. Old kernels lack the later columns.
fn cpu_times<'a>(id: Option<u32>, words: impl Iterator<Item = &'a [u8]>) -> CpuTimes {
    let mut ticks = words.map(number);
    CpuTimes::with(|times| {
        times.id = id;
        times.user = ticks.next().flatten();
        times.nice = ticks.next().flatten();
        times.system = ticks.next().flatten();
        times.idle = ticks.next().flatten();
        times.iowait = ticks.next().flatten();
        times.irq = ticks.next().flatten();
        times.softirq = ticks.next().flatten();
        times.steal = ticks.next().flatten();
        times.guest = ticks.next().flatten();
        times.guest_nice = ticks.next().flatten();
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn rows_keep_their_ids_and_an_absurd_field_is_lost_alone() {
        let text = "\
cpu  9 9 9 9
cpu0 1 2 3 4 5 6 7 8 9 10
cpu8 1 x 3 4
ctxt 77
procs_running 2
procs_blocked 18446744073709551615
";
        let stat = Tree::new(&[(PATH, text)]).read::<Reader>().unwrap();
        let [first, second] = &stat.cpus[..] else {
            panic!("{stat:?}")
        };

        assert_eq!(first.id, Some(0));
        assert_eq!(first.steal, Some(8));
        assert_eq!(first.guest_nice, Some(10));

        assert_eq!(second.id, Some(8));
        assert_eq!(second.nice, None);
        assert_eq!(second.idle, Some(4));
        assert_eq!(second.iowait, None);

        assert_eq!(stat.context_switches, Some(77));
        assert_eq!(stat.procs_running, Some(2));
        assert_eq!(stat.procs_blocked, None);
    }
}
