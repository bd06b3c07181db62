//! `rollcall run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rollcall_client::run::Job;
use rollcall_support::text::excerpt;

use crate::failure::Failure;
use crate::launching::{EXIT_CODES, JobKind, Launch, LaunchingArgs};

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

fn job(args: &Args) -> Result<Job, Failure> {
    let mut job = Job::new(&args.command)
        .tag_output(args.tag_output)
        .keep_going(args.keep_going)
        .node_gpus(args.node_gpus);
    for word in &args.env {
        for (name, value) in variables(word)? {
            job = job.env(name, value);
        }
    }
    if let Some(directory) = &args.chdir {
        job = job.directory(directory);
    }
    Ok(job)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut launch = Launch::prepare(&args.launching, &args.command, job(&args), JobKind::Ranks)?;
    let Launch {
        client,
        request,
        launcher,
        recovery,
        ..
    } = &mut launch;
    let report = client.run(request, launcher, recovery).await;
    launch.conclude(report).await
}
