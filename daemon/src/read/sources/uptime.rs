//! The time since boot, and the time that the CPUs have idled, from /proc/uptime.

use rollcall_schemas::Section;
use rollcall_schemas::model::Uptime;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{decimal, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/uptime";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Uptime;
    const NAME: &'static str = "uptime";
    const NEEDED_BY: Needs = &[(&[Section::Uptime, Section::Pids], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        uptime: &mut Uptime,
    ) -> Result<(), ReadError> {
        let mut words = words(files.reread(PATH)?);
        uptime.up_s = words.next().and_then(decimal);
        uptime.idle_s = words.next().and_then(decimal);

        if *uptime == Uptime::default() {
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
    fn both_times_are_read_and_an_empty_file_is_an_error() {
        let tree = Tree::new(&[(PATH, "350.5 690.25\n")]);
        let uptime = tree.read::<Reader>().unwrap();
        assert_eq!(uptime.up_s, Some(350.5));
        assert_eq!(uptime.idle_s, Some(690.25));

        tree.write(PATH, "");
        let error = tree.read::<Reader>().unwrap_err();
        assert_eq!(
            error.to_string(),
            "/proc/uptime: not in the kernel's format"
        );
    }
}
