//! The files that close a node to new jobs: its owner's drain file, and nologin.

use rollcall_schemas::Section;
use rollcall_support::text::{decode, excerpt};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

/// The drain file, unless the config names another.
pub(crate) const DRAIN_FILE: &str = "etc/rollcall/drain";
const VAR_RUN_NOLOGIN: &str = "var/run/nologin";
/// The files with which PAM refuses logins.
pub(crate) const NOLOGIN: [&str; 3] = ["etc/nologin", "run/nologin", VAR_RUN_NOLOGIN];

/// How much of a file is searched for its words.
const MAX_DECODED_BYTES: usize = 4096;
const MAX_REASON_CHARS: usize = 300;

#[derive(Default)]
pub(crate) struct Reader {
    /// Whether /var/run is only another name for /run, as it is nearly everywhere. That saves a
    /// system call at every sample.
    var_run_is_run: bool,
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
        if files.may_block() {
            self.var_run_is_run = files.is_same_file("run", "var/run");
        }

        let drain_file = request.settings.drain_file.as_deref().unwrap_or(DRAIN_FILE);
        if files.has_appeared(drain_file)? {
            // A replay has no config, and so looks in the default place.
            *reason = Some(read_reason(files, drain_file, "", DRAIN_FILE));
            return Ok(());
        }

        for path in NOLOGIN {
            if path == VAR_RUN_NOLOGIN && self.var_run_is_run {
                continue;
            }
            if files.has_appeared(path)? {
                *reason = Some(read_reason(files, path, "nologin: ", path));
                return Ok(());
            }
        }
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// The reason that the file at `path` gives: `prefix` and its text on one line, or else that it
/// exists. A capture gets an empty file at `captured_path`.
fn read_reason(files: &mut Files, path: &str, prefix: &str, captured_path: &str) -> String {
    // Whoever may drain the node must not get another file read out through a link.
    let content = if files.is_regular_file(path) {
        files.read(path).unwrap_or_default()
    } else {
        &[]
    };
    let text = decode(&content[..content.len().min(MAX_DECODED_BYTES)]);
    if let Some(recorder) = files.recorder() {
        recorder.file(captured_path, b"");
    }

    let words: Vec<&str> = text.split_whitespace().collect();
    if words.is_empty() {
        return format!("/{} exists", path.trim_start_matches('/'));
    }
    format!("{prefix}{}", excerpt(&words.join(" "), MAX_REASON_CHARS))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn reason_with(path: &str, content: &str) -> String {
        let tree = Tree::new(&[(path, content)]);
        tree.read::<Reader>().unwrap().unwrap()
    }

    #[test]
    fn the_files_text_is_the_reason() {
        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), None);
        assert_eq!(
            reason_with(DRAIN_FILE, "\u{feff}thesis run,\r\nback Monday\r\n"),
            "thesis run, back Monday"
        );
        assert_eq!(
            reason_with("run/nologin", "System is booting up.\n"),
            "nologin: System is booting up."
        );
        assert_eq!(reason_with("etc/nologin", ""), "/etc/nologin exists");
        assert_eq!(
            reason_with("etc/rollcall/drain/is-a-directory", ""),
            "/etc/rollcall/drain exists"
        );
    }
}
