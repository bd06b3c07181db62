//! The files that close a node: the owner's drain file, and nologin.

use rollcall_schemas::Section;
use rollcall_support::text::{decode, excerpt};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

pub(crate) const DRAIN_FILE: &str = "etc/rollcall/drain";
pub(crate) const NOLOGIN: [&str; 3] = ["etc/nologin", "run/nologin", "var/run/nologin"];

#[derive(Default)]
pub(crate) struct Reader {
    /// Whether /var/run is only another name for /run, as it is nearly everywhere.
    has_one_run: bool,
}

impl Source for Reader {
    /// Why the node is closed, if it is.
    type Value = Option<String>;
    const NAME: &'static str = "drain";
    const NEEDED_BY: Needs = &[(&[Section::Status], max_age::SAMPLE)];

    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        reason: &mut Option<String>,
    ) -> Result<(), ReadError> {
        *reason = None;
        let drain_file = request.settings.drain_file.as_deref().unwrap_or(DRAIN_FILE);
        if files.may_block() {
            self.has_one_run = files.are_one("run", "var/run");
        }
        for path in [drain_file]
            .into_iter()
            .chain(NOLOGIN)
            .take(if self.has_one_run { 3 } else { 4 })
        {
            if files.has_appeared(path)? {
                // Whoever may drain the node must not get another file read out through a link.
                let content = if files.is_plain(path) {
                    files.read(path).unwrap_or_default()
                } else {
                    &[]
                };
                let content = decode(&content[..content.len().min(4096)]);
                files.record(|| {
                    (
                        if path == drain_file { DRAIN_FILE } else { path }.into(),
                        String::new(),
                    )
                });
                let text = excerpt(
                    &content.split_whitespace().collect::<Vec<_>>().join(" "),
                    300,
                );
                *reason = Some(match (text.is_empty(), path == drain_file) {
                    (true, _) => format!("/{} exists", path.trim_start_matches('/')),
                    (false, true) => text,
                    (false, false) => format!("nologin: {text}"),
                });
                break;
            }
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
    fn the_files_text_is_the_reason() {
        let reason = |files: &[(&str, &str)]| Tree::new(files).read::<Reader>().unwrap();
        assert_eq!(reason(&[]), None);
        assert_eq!(
            reason(&[(DRAIN_FILE, "\u{feff}thesis run,\r\nback Monday\r\n")]).unwrap(),
            "thesis run, back Monday"
        );
        assert_eq!(
            reason(&[("run/nologin", "System is booting up.\n")]).unwrap(),
            "nologin: System is booting up."
        );
        assert_eq!(
            reason(&[("etc/nologin", "")]).unwrap(),
            "/etc/nologin exists"
        );
        assert_eq!(
            reason(&[("etc/rollcall/drain/is-a-directory", "")]).unwrap(),
            "/etc/rollcall/drain exists"
        );
    }
}
