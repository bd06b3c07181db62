//! The file of `--report`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rollcall_client::run::Report;
use rollcall_schemas::{Layout, write_json};

/// A report's file. It is created before the job starts, so that a wrong path costs no run, and an
/// old report is not taken for the new one.
pub struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path).map_err(|cause| error_at(path, cause))?;
        let path = path.into();
        Ok(Self { file, path })
    }

    pub fn write(mut self, report: &Report) -> io::Result<()> {
        let mut text = Vec::new();
        write_json(report, Layout::Indented, &mut text)?;
        self.file
            .write_all(&text)
            .map_err(|cause| error_at(&self.path, cause))
    }
}

fn error_at(path: &Path, cause: io::Error) -> io::Error {
    io::Error::other(format!("--report {}: {cause}", path.display()))
}

/// Writes the report of a command line that could not be parsed, if that line asks for one.
pub fn report_bad_usage(error: &clap::Error) {
    let words: Vec<OsString> = std::env::args_os().collect();
    let path = match words.iter().position(|word| word == "--") {
        Some(separator) => find_report_path(&words[..separator]),
        // Without `--`, the flag may be the job's own. A file that exists is then left alone.
        None => find_report_path(&words).filter(|path| !path.exists()),
    };
    let Some(Ok(file)) = path.map(ReportFile::create) else {
        return;
    };
    let text = error.to_string();
    let first_line = text.lines().next().unwrap_or_default();
    // The user has been told of the bad usage, which matters more than a failure here.
    let _ = file.write(&Report::of_usage(first_line.trim_start_matches("error: ")));
}

/// The value of the first `--report PATH` or `--report=PATH` among `words`.
fn find_report_path(words: &[OsString]) -> Option<&Path> {
    for (index, word) in words.iter().enumerate() {
        if let Some(path) = word.as_bytes().strip_prefix(b"--report=") {
            return Some(Path::new(OsStr::from_bytes(path)));
        }
        if word == "--report"
            && let Some(next) = words.get(index + 1)
            && !next.as_bytes().starts_with(b"-")
        {
            return Some(Path::new(next));
        }
    }
    None
}
