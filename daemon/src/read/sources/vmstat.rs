//! The paging counters of /proc/vmstat.

use std::time::Duration;

use rollcall_schemas::Section;
use rollcall_schemas::model::Vmstat;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, number, split_once};
use crate::read::source::{Needs, ReadRequest, Source};

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Vmstat;
    const NAME: &'static str = "vmstat";
    const NEEDED_BY: Needs = &[(&[Section::Vmstat], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;
    const HAS_RATES: bool = true;

    /// It is among the costliest files to read, and `availability` needs it only for swapping.
    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        (request.may_swap && request.sections.contains(Section::Availability))
            .then_some(max_age::SAMPLE)
    }

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        vmstat: &mut Vmstat,
    ) -> Result<(), ReadError> {
        *vmstat = Vmstat::default();
        let candidates = lines(files.reread("proc/vmstat")?)
            .filter(|line| matches!(line.first(), Some(b'p' | b'o')));
        for (key, value) in candidates.filter_map(|line| split_once(line, b' ')) {
            *match key {
                b"pgpgin" => &mut vmstat.pgpgin,
                b"pgpgout" => &mut vmstat.pgpgout,
                b"pswpin" => &mut vmstat.pswpin,
                b"pswpout" => &mut vmstat.pswpout,
                b"pgfault" => &mut vmstat.pgfault,
                b"pgmajfault" => &mut vmstat.pgmajfault,
                b"oom_kill" => &mut vmstat.oom_kill,
                _ => continue,
            } = number(value);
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
    fn only_whole_names_match() {
        let vmstat = Tree::new(&[(
            "proc/vmstat",
            "pswpin 3\npswpin_zero 9\npswpout x\noom_kill 1\n",
        )])
        .read::<Reader>()
        .unwrap();
        assert_eq!(
            (vmstat.pswpin, vmstat.pswpout, vmstat.oom_kill),
            (Some(3), None, Some(1))
        );
    }
}
