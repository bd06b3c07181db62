//! `rollcall run`.

use std::ffi::OsString;

use rollcall_client::run::Job;

use crate::failure::Failure;
use crate::launching::{EXIT_CODES, JobKind, Launch, LaunchingArgs, SettingArgs};

/// Pick nodes, hold them, and start a process for each rank; the nodes need only sshd
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// Start each line of output with its rank
    #[arg(long)]
    tag_output: bool,
    #[command(flatten)]
    setting: SettingArgs,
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

fn job(args: &Args) -> Result<Job, Failure> {
    let job = Job::new(&args.command)
        .tag_output(args.tag_output)
        .keep_going(args.keep_going)
        .node_gpus(args.node_gpus);
    args.setting.apply_to(job)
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
