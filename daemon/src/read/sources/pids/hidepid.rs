//! Whether /proc hides other users' processes from the daemon.

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};
use crate::read::sources::mountinfo;

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = bool;
    const NAME: &'static str = "hidepid";
    const NEEDED_BY: Needs = &[(&[Section::Pids], max_age::SECOND)];
    const DECIDES_PLACEMENT: bool = false;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        is_restricted: &mut bool,
    ) -> Result<(), ReadError> {
        let hides = |option: &str| {
            option
                .strip_prefix("hidepid=")
                .is_some_and(|mode| !["0", "off"].contains(&mode))
        };
        let table = mountinfo::read(files)?;
        let proc = table
            .iter()
            .rfind(|mount| mount.path.as_os_str() == "/proc");
        // The option does not bind root, nor a group that it names; they see a first process that is not theirs.
        let is_exempt = |files: &mut Files| {
            let me = rustix::process::geteuid();
            files.is_live()
                && files.read("proc/1/stat").is_ok()
                && (me.is_root() || super::owner(files, 1) != Some(me.as_raw()))
        };
        *is_restricted =
            proc.is_some_and(|proc| proc.options.split(',').any(hides)) && !is_exempt(files);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::fixture::Tree;

    #[test]
    fn hidepid_is_said() {
        let tree = Tree::new(&[(
            "proc/self/mountinfo",
            "1 0 0:1 / /proc rw - proc proc rw,hidepid=invisible\n",
        )]);
        assert!(tree.read::<super::Reader>().unwrap());
    }
}
