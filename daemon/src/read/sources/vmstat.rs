//! The counters of paging, swapping and out-of-memory kills, from /proc/vmstat.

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

    /// This file is among the costliest to read, and `availability` needs it only on a node that
    /// may swap.
    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        let is_needed = request.may_swap && request.sections.contains(Section::Availability);
        is_needed.then_some(max_age::SAMPLE)
    }

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        vmstat: &mut Vmstat,
    ) -> Result<(), ReadError> {
        *vmstat = Vmstat::default();
        for line in lines(files.reread("proc/vmstat")?) {
            // The first letter rules out most of the file's lines before they are split.
            if !matches!(line.first(), Some(b'p' | b'o')) {
                continue;
            }
            let Some((key, value)) = split_once(line, b' ') else {
                continue;
            };
            let counter = match key {
                b"pgpgin" => &mut vmstat.pgpgin,
                b"pgpgout" => &mut vmstat.pgpgout,
                b"pswpin" => &mut vmstat.pswpin,
                b"pswpout" => &mut vmstat.pswpout,
                b"pgfault" => &mut vmstat.pgfault,
                b"pgmajfault" => &mut vmstat.pgmajfault,
                b"oom_kill" => &mut vmstat.oom_kill,
                _ => continue,
            };
            *counter = number(value);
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
        let text = "pswpin 3\npswpin_zero 9\npswpout x\noom_kill 1\n";
        let tree = Tree::new(&[("proc/vmstat", text)]);
        let vmstat = tree.read::<Reader>().unwrap();
        assert_eq!(vmstat.pswpin, Some(3));
        assert_eq!(vmstat.pswpout, None);
        assert_eq!(vmstat.oom_kill, Some(1));
    }
}
