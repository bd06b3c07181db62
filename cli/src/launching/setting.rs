//! The flags that say what a job's processes inherit.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rollcall_client::config;
use rollcall_client::run::Job;
use rollcall_support::text::excerpt;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct SettingArgs {
    /// Give the command this variable, or all that start so, as in 'NCCL_*'; may be repeated
    #[arg(short = 'e', long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Start the command here, and not in the working directory
    #[arg(long, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
}

impl SettingArgs {
    pub fn apply_to(&self, mut job: Job) -> Result<Job, Failure> {
        for entry in config::job_variables()? {
            // A config serves many shells, so a variable that this one lacks is no error.
            for (name, value) in variables(entry.as_ref()).unwrap_or_default() {
                job = job.env(name, value);
            }
        }
        for word in &self.env {
            for (name, value) in variables(word)? {
                job = job.env(name, value);
            }
        }
        if let Some(directory) = &self.chdir {
            job = job.directory(directory);
        }
        Ok(job)
    }
}

/// What one `--env` stands for, as mpirun's `-x` takes it, which is without a `*`.
pub(super) fn spelt_out(entry: &str) -> Vec<String> {
    if entry.contains('=') {
        return vec![entry.into()];
    }
    let found = variables(entry.as_ref()).unwrap_or_default();
    found
        .iter()
        .map(|(name, _)| name.to_string_lossy().into())
        .collect()
}

/// The variables that one `--env` stands for.
fn variables(word: &OsStr) -> Result<Vec<(OsString, OsString)>, Failure> {
    let wrong = |cause| {
        let word = excerpt(&word.to_string_lossy(), 60);
        Failure::Usage(format!("--env {word}: {cause}"))
    };
    let bytes = word.as_bytes();
    if let Some(end) = bytes.iter().position(|byte| *byte == b'=') {
        if end == 0 {
            return Err(wrong("the name is missing"));
        }
        let name = OsStr::from_bytes(&bytes[..end]);
        let value = OsStr::from_bytes(&bytes[end + 1..]);
        return Ok(vec![(name.into(), value.into())]);
    }
    if let Some(prefix) = bytes.strip_suffix(b"*") {
        let all = std::env::vars_os();
        return Ok(all
            .filter(|(name, _)| name.as_bytes().starts_with(prefix))
            .collect());
    }
    match std::env::var_os(word) {
        Some(value) => Ok(vec![(word.into(), value)]),
        None => Err(wrong("it is not set here")),
    }
}
