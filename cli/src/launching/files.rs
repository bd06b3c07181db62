//! The flags that copy a job's files to its nodes, and its results back.

use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use rollcall_client::Bytes;
use rollcall_client::extras::{Destination, FilesPlan, JobFiles, TreePath};
use rollcall_client::run::Job;

use crate::failure::Failure;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Files")]
pub struct FilesArgs {
    /// Copy the working directory to the nodes, without what git ignores, and run in that copy
    #[arg(long)]
    sync: bool,
    /// The most that --sync copies [default: 2G]
    #[arg(long, value_name = "SIZE", requires = "sync")]
    sync_limit: Option<Bytes>,
    /// Bring back what the job has written at this path; may be repeated
    #[arg(long, value_name = "PATH", value_parser = result_path_parser())]
    fetch: Vec<TreePath>,
    /// Let a result replace a file here that differs, in place of being stored beside it
    #[arg(long, requires = "fetch")]
    overwrite: bool,
}

const USUAL_SYNC_LIMIT: Bytes = Bytes(2 << 30);

pub fn result_path_parser() -> impl TypedValueParser<Value = TreePath> {
    PathBufValueParser::new().try_map(|path| TreePath::new(&path))
}

/// This process's directory, which results are fetched into.
pub fn own_directory() -> Result<PathBuf, Failure> {
    std::env::current_dir().map_err(|_| no_directory())
}

fn no_directory() -> Failure {
    Failure::Usage("the working directory no longer exists".into())
}

impl FilesArgs {
    pub fn are_given(&self) -> bool {
        self.sync || !self.fetch.is_empty()
    }

    /// The files of `job`, if any flag asks for them. It freezes the working directory.
    pub(super) fn open(
        &self,
        job: &Job,
        job_id: &str,
        chdir: Option<&Path>,
    ) -> Result<Option<JobFiles>, Failure> {
        if !self.are_given() {
            return Ok(None);
        }
        let mut plan = FilesPlan {
            job_id: job_id.into(),
            job_name: job.name().map(Into::into),
            directory: job.working_directory().map_err(|_| no_directory())?,
            copy_limit: None,
            start_in: TreePath::default(),
            destination: Destination {
                root: own_directory()?,
                paths: self.fetch.clone(),
                overwrites: self.overwrite,
            },
        };
        if self.sync {
            plan.directory.clone_from(&plan.destination.root);
            plan.copy_limit = Some(self.sync_limit.unwrap_or(USUAL_SYNC_LIMIT));
            plan.start_in = TreePath::new(chdir.unwrap_or(".".as_ref()))
                .map_err(|cause| Failure::Usage(format!("--chdir with --sync: {cause}")))?;
        }
        match JobFiles::new(plan) {
            Ok(files) => Ok(Some(files)),
            Err(cause) => Err(Failure::Usage(format!("--sync: {cause}"))),
        }
    }
}
