//! The load averages and the counts of threads, from /proc/loadavg.

use rollcall_schemas::Section;
use rollcall_schemas::model::Loadavg;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{decimal, number, split_once, thread_count, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/loadavg";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Loadavg;
    const NAME: &'static str = "loadavg";
    const NEEDED_BY: Needs = &[(&[Section::Loadavg, Section::Availability], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        load: &mut Loadavg,
    ) -> Result<(), ReadError> {
        // The file reads like `0.20 0.18 0.12 1/80 11206`.
        let mut words = words(files.reread(PATH)?);
        load.load1 = words.next().and_then(decimal);
        load.load5 = words.next().and_then(decimal);
        load.load15 = words.next().and_then(decimal);

        let threads = words.next().unwrap_or_default();
        let (runnable, tasks) = split_once(threads, b'/').unwrap_or_default();
        load.runnable = thread_count(runnable);
        load.tasks = thread_count(tasks);
        load.last_pid = words.next().and_then(number);

        if *load == Loadavg::default() {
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
    fn an_unreadable_field_is_lost_alone() {
        let tree = Tree::new(&[(PATH, "800.25 nan 0.39 3/719 19737\n")]);
        let load = tree.read::<Reader>().unwrap();
        assert_eq!(load.load1, Some(800.25));
        assert_eq!(load.load5, None);
        assert_eq!(load.load15, Some(0.39));
        assert_eq!(load.runnable, Some(3));
        assert_eq!(load.tasks, Some(719));
        assert_eq!(load.last_pid, Some(19737));
    }
}
