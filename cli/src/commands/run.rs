//! `rollcall run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rollcall_client::run::Job;
use rollcall_support::text::excerpt;

use crate::failure::Failure;
use crate::launching::{EXIT_CODES, Launch, LaunchingArgs};

/// Pick nodes, hold them, and start a process for each rank; the nodes need only sshd
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// Start each line of output with its rank
    #[arg(long)]
    tag_output: bool,
    /// Give the ranks this variable, or all that start so, as in 'NCCL_*'; may be repeated
    #[arg(short = 'e', long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Start the ranks here, and not in the working directory
    #[arg(long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    /// Let the other ranks go on when one fails
    #[arg(long)]
    keep_going: bool,
    /// Show each rank all of the job's GPUs on its node, as torchrun does
    #[arg(long)]
    node_gpus: bool,
    /// The program and its arguments; no shell reads them
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    launching: LaunchingArgs,
}

fn variables(word: &OsStr) -> Result<Vec<(OsString, OsString)>, Failure> {
    let bytes = word.as_bytes();
    let wrong = |cause| {
        Failure::Usage(format!(
            "--env {}: {cause}",
            excerpt(&word.to_string_lossy(), 60)
        ))
    };
    match (
        bytes.iter().position(|byte| *byte == b'='),
        bytes.strip_suffix(b"*"),
    ) {
        (Some(0), _) => Err(wrong("the name is missing")),
        (Some(end), _) => Ok(vec![(
            OsStr::from_bytes(&bytes[..end]).into(),
            OsStr::from_bytes(&bytes[end + 1..]).into(),
        )]),
        (None, Some(start)) => Ok(std::env::vars_os()
            .filter(|(name, _)| name.as_bytes().starts_with(start))
            .collect()),
        (None, None) => Ok(vec![(
            word.into(),
            std::env::var_os(word).ok_or_else(|| wrong("it is not set here"))?,
        )]),
    }
}

fn job(args: &Args) -> Result<Job, Failure> {
    let job = Job::new(&args.command)
        .tag_output(args.tag_output)
        .keep_going(args.keep_going)
        .node_gpus(args.node_gpus);
    let variables = args
        .env
        .iter()
        .map(|word| variables(word))
        .collect::<Result<Vec<_>, _>>()?;
    let job = variables
        .into_iter()
        .flatten()
        .fold(job, |job, (name, value)| job.env(name, value));
    Ok(args.chdir.iter().fold(job, Job::directory))
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut launch = Launch::prepare(&args.launching, job(&args), true)?;
    let report = launch
        .client
        .run(&launch.request, &mut launch.launcher, &launch.recovery)
        .await;
    launch.conclude(report).await
}
