//! /proc/loadavg.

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
        let mut words = words(files.reread(PATH)?);
        [load.load1, load.load5, load.load15] = [(); 3].map(|()| words.next().and_then(decimal));
        let (runnable, tasks) = words
            .next()
            .and_then(|word| split_once(word, b'/'))
            .unwrap_or_default();
        (load.runnable, load.tasks) = (thread_count(runnable), thread_count(tasks));
        load.last_pid = words.next().and_then(number);
        if *load == Loadavg::default() {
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
    fn an_unreadable_field_is_lost_alone() {
        let load = Tree::new(&[(PATH, "800.25 nan 0.39 3/719 19737\n")])
            .read::<Reader>()
            .unwrap();
        assert_eq!(
            (load.load1, load.load5, load.load15),
            (Some(800.25), None, Some(0.39))
        );
        assert_eq!(
            (load.runnable, load.tasks, load.last_pid),
            (Some(3), Some(719), Some(19737))
        );
    }
}
