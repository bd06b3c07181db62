//! The commands that act on one job.

use std::io::{self, Write};
use std::time::Duration;

use rollcall_client::extras::{Destination, TreePath};
use rollcall_client::jobs::{Jobs, KnownJob, LogStep};
use rollcall_client::{Bytes, Client};

use super::finding::{ask, tell_state};
use crate::failure::Failure;
use crate::launching::{own_directory, result_path_parser};
use crate::nodes::NodeArgs;
use crate::results;
use crate::terminal::{on_stdout, print_plain, tell};

/// How often a log that is followed is asked for more.
const FOLLOW_EVERY: Duration = Duration::from_millis(200);
/// How long `stop` waits for the job's end.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
const SOME_MISSING: u8 = 1;

/// Print the output of a detached job
#[derive(clap::Args)]
pub struct LogsArgs {
    /// Go on printing until the job is over
    #[arg(short = 'F', long)]
    follow: bool,
    #[command(flatten)]
    which: JobArg,
}

/// Stop a detached job, and wait for its end
#[derive(clap::Args)]
pub struct StopArgs {
    #[command(flatten)]
    which: JobArg,
}

/// Bring a job's results into the working directory
#[derive(clap::Args)]
pub struct FetchArgs {
    /// Let a result replace a file here that differs, in place of being stored beside it
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    which: JobArg,
    /// What to bring [default: the job's --fetch paths, or else all that it has written]
    #[arg(value_name = "PATH", value_parser = result_path_parser(), help_heading = None)]
    paths: Vec<TreePath>,
}

/// Remove a job that is over, with its log and all results that are left on its nodes
#[derive(clap::Args)]
pub struct ForgetArgs {
    #[command(flatten)]
    which: JobArg,
}

#[derive(clap::Args)]
struct JobArg {
    /// The job; of several with one name, the one that is not over, or else the newest
    #[arg(value_name = "NAME|ID")]
    job: String,
    #[command(flatten)]
    nodes: NodeArgs,
}

/// What a command does to its job.
#[derive(PartialEq)]
enum Purpose {
    Reading,
    Changing,
}

/// A job, and the links to the machines that know of it.
struct Found {
    client: Client,
    jobs: Jobs,
    job: KnownJob,
}

impl Found {
    async fn named_by(which: &JobArg, purpose: Purpose) -> Result<Self, Failure> {
        let found = Self::on(which.nodes.open(|options| options)?, &which.job).await?;
        if !found.jobs.is_in_doubt(&which.job, &found.job) {
            return Ok(found);
        }
        let id = &found.job.id;
        let doubt =
            format!("a machine that has not answered may have a newer job of this name than {id}");
        if purpose == Purpose::Changing {
            return Err(Failure::Failed(format!(
                "{doubt}; if you mean that one, give its id"
            )));
        }
        tell(&[format!("rollcall: {doubt}")]);
        Ok(found)
    }

    async fn on(client: Client, name_or_id: &str) -> Result<Self, Failure> {
        let counts_leftovers = false;
        let jobs = ask(&client, counts_leftovers).await?;
        let job = jobs.find(name_or_id)?;
        Ok(Self { client, jobs, job })
    }

    /// Finds a job again that has been handed to its node.
    async fn again(self) -> Result<Self, Failure> {
        Self::on(self.client, &self.job.id).await
    }
}

pub async fn logs(args: LogsArgs) -> Result<(), Failure> {
    let mut found = Found::named_by(&args.which, Purpose::Reading).await?;
    loop {
        let mut log = found.jobs.log_of(&found.job)?;
        loop {
            match log.next().await? {
                LogStep::Output { skipped, bytes } => {
                    if skipped > 0 {
                        let size = Bytes(skipped);
                        tell(&[format!(
                            "rollcall: the log has dropped {size} of older output"
                        )]);
                    }
                    print_plain(&bytes)?;
                    io::stdout().flush().map_err(on_stdout)?;
                }
                LogStep::CaughtUp(state) if !state.is_live() => {
                    tell_state(&found.job.id, state);
                    return Ok(());
                }
                LogStep::CaughtUp(_) if args.follow => tokio::time::sleep(FOLLOW_EVERY).await,
                LogStep::CaughtUp(_) => return Ok(()),
                LogStep::Moved => break,
            }
        }
        found = found.again().await?;
    }
}

pub async fn stop(args: StopArgs) -> Result<(), Failure> {
    let mut found = Found::named_by(&args.which, Purpose::Changing).await?;
    loop {
        match found.jobs.stop(&found.job, STOP_PATIENCE).await? {
            Some(state) if state.is_live() => {
                let id = &found.job.id;
                let message =
                    format!("job {id} has been told to stop, and is still in its grace time");
                return Err(Failure::Failed(message));
            }
            Some(state) => {
                tell_state(&found.job.id, state);
                return Ok(());
            }
            None => found = found.again().await?,
        }
    }
}

pub async fn fetch(args: FetchArgs) -> Result<(), Failure> {
    let root = own_directory()?;
    let Found { mut jobs, job, .. } = Found::named_by(&args.which, Purpose::Reading).await?;
    let mut paths = args.paths;
    if paths.is_empty()
        && let Some(snapshot) = job.snapshots().next()
    {
        paths.clone_from(&snapshot.about.fetch_paths);
    }
    if paths.is_empty() {
        paths.push(TreePath::default());
    }
    let destination = Destination {
        root,
        paths,
        overwrites: args.overwrite,
    };

    let report = jobs.fetch(&job, &destination).await?;
    let mut lines = results::of_fetch(&report, &destination);
    if job.is_live() || job.snapshots().any(|snapshot| snapshot.is_in_use) {
        lines.push(format!(
            "job {} is not over, so its results may not be whole",
            job.id
        ));
    }
    for line in lines {
        tell(&[format!("rollcall: {line}")]);
    }
    let has_all_paths = report.fruitless(&destination.paths).is_empty();
    if report.is_whole() && has_all_paths {
        return Ok(());
    }
    Err(Failure::Told(SOME_MISSING))
}

pub async fn forget(args: ForgetArgs) -> Result<(), Failure> {
    let Found { mut jobs, job, .. } = Found::named_by(&args.which, Purpose::Changing).await?;
    jobs.forget(&job).await?;
    tell(&[format!("rollcall: job {} is forgotten", job.id)]);
    Ok(())
}
