//! Whether /proc hides other users' processes from the daemon.

use rollcall_schemas::Section;

use super::owner::effective_uid;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::contains;
use crate::read::source::{Needs, ReadRequest, Source};
use crate::read::sources::mountinfo;

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// Whether processes are hidden.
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
        *is_restricted = has_hidepid_option(files)? && !is_exempt(files);
        Ok(())
    }
}

fn has_hidepid_option(files: &mut Files) -> Result<bool, ReadError> {
    let mounts = mountinfo::read_matching(files, |line| contains(line, "/proc"))?;
    let topmost = mounts
        .iter()
        .rfind(|mount| mount.path.as_os_str() == "/proc");
    let mode = topmost.and_then(|mount| mount.option_value("hidepid"));
    Ok(!matches!(mode, None | Some("0" | "off")))
}

/// Whether the daemon sees all processes in spite of the option, as root does, and the members of
/// the group that the mount names. Such a member can read process 1 without owning it.
fn is_exempt(files: &mut Files) -> bool {
    if !files.is_live() || files.read("proc/1/stat").is_err() {
        return false;
    }
    let own_uid = rustix::process::geteuid();
    own_uid.is_root() || effective_uid(files, 1) != Some(own_uid.as_raw())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn the_hidepid_option_is_reported() {
        let table = "1 0 0:1 / /proc rw - proc proc rw,hidepid=invisible\n";
        let tree = Tree::new(&[("proc/self/mountinfo", table)]);
        assert!(tree.read::<Reader>().unwrap());
    }
}
