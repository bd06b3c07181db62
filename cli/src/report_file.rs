//! The file of `--report`.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rollcall_client::run::Report;
use rollcall_schemas::{Layout, write_json};

/// It is made before the job starts, so that a wrong path costs no run, and an old report is not taken for new.
pub struct ReportFile(File, String);

impl ReportFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let name = path.display().to_string();
        let file = File::create(path)
            .map_err(|cause| io::Error::other(format!("--report {name}: {cause}")))?;
        Ok(Self(file, name))
    }

    pub fn write(mut self, report: &Report) -> io::Result<()> {
        let mut text = Vec::new();
        write_json(report, Layout::Indented, &mut text)?;
        self.0
            .write_all(&text)
            .map_err(|cause| io::Error::other(format!("--report {}: {cause}", self.1)))
    }
}

/// For a command line that could not be read. Only words before `--` are surely ours and not the job's; without
/// one, a file that exists is left alone.
pub fn of_bad_usage(error: &clap::Error) {
    let words: Vec<_> = std::env::args_os().collect();
    let end = words.iter().position(|word| word == "--");
    let ours = &words[..end.unwrap_or(words.len())];
    let value = |(place, word): (usize, &'_ std::ffi::OsString)| match word
        .as_bytes()
        .strip_prefix(b"--report")?
    {
        [] => ours
            .get(place + 1)
            .filter(|next| !next.as_bytes().starts_with(b"-"))
            .cloned(),
        [b'=', path @ ..] => Some(std::ffi::OsStr::from_bytes(path).to_owned()),
        _ => None,
    };
    let path = ours
        .iter()
        .enumerate()
        .find_map(value)
        .filter(|path| end.is_some() || !Path::new(path).exists());
    if let Some(Ok(file)) = path.map(|path| ReportFile::create(path.as_ref())) {
        let text = error.to_string();
        let _ = file.write(&Report::of_usage(
            text.lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: "),
        ));
    }
}
