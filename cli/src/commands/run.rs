//! `rollcall run`.

use std::ffi::OsString;

use rollcall_client::run::Job;

use crate::failure::Failure;
use crate::launching::{
    ContextPlan, DetachArgs, EXIT_CODES, FilesArgs, ForwardArgs, JobKind, Launch, LaunchPlan,
    LaunchingArgs, SettingArgs, warn_of_unread_input,
};

/// Pick nodes, hold them, and start a process for each rank; the nodes need only sshd
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
#[command(mut_arg("detach", |flag| flag.conflicts_with_all(["pty", "forwards", "report", "overwrite"])))]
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
    /// Pin each rank to the cores that it has claimed, near each other and near its GPU
    #[arg(long)]
    bind: bool,
    /// Start an MPI program's ranks as separate jobs
    #[arg(long)]
    no_mpi: bool,
    /// Give the job's one process a terminal, as for a debugger or an editor
    #[arg(long, conflicts_with = "tag_output")]
    pty: bool,
    #[command(flatten)]
    ports: ForwardArgs,
    /// The program and its arguments; no shell reads them
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    files: FilesArgs,
    #[command(flatten)]
    detach: DetachArgs,
    #[command(flatten)]
    launching: LaunchingArgs,
}

fn job(args: &Args) -> Result<Job, Failure> {
    let job = Job::new(&args.command)
        .tag_output(args.tag_output)
        .keep_going(args.keep_going)
        .node_gpus(args.node_gpus)
        .bind(args.bind)
        .join_mpi(!args.no_mpi);
    args.setting.apply_to(args.detach.apply_name_to(job))
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let Some(role) = args.detach.take_role().await? else {
        warn_of_unread_input();
        return Ok(());
    };
    let plan = LaunchPlan {
        command: &args.command,
        kind: JobKind::Ranks,
        context: ContextPlan {
            role,
            files: &args.files,
            chdir: args.setting.chdir.as_deref(),
        },
        forwards: &args.ports.forwards,
        has_terminal: args.pty,
    };
    Launch::prepare(&args.launching, job(&args), plan)?
        .run()
        .await
}
