//! `rollcall alloc`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use rollcall_client::run::{Job, MpiCommand, ScratchDirectory};
use rollcall_client::store::Claim;
use rollcall_client::{Format, Placement};

use crate::failure::Failure;
use crate::launching::{
    ContextPlan, EXIT_CODES, FilesArgs, JobKind, Launch, LaunchPlan, LaunchingArgs, Role,
};
use crate::placing::{format_parser, ipv6_warning};
use crate::terminal::tell;

/// Pick nodes, hold them while a command runs, and point its mpirun at them
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// The format of the file that {hostfile} stands for
    #[arg(long, default_value = "openmpi", value_parser = format_parser())]
    format: Format,
    /// What to run on this machine; {hostfile} and {np} are filled in
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    launching: LaunchingArgs,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let plan = LaunchPlan {
        command: &args.command,
        kind: JobKind::Command,
        context: ContextPlan {
            role: Role::Attached,
            files: &FilesArgs::default(),
            chdir: None,
        },
        forwards: &[],
        has_terminal: false,
    };
    let mut launch = Launch::prepare(&args.launching, Ok(Job::new(&args.command)), plan)?;
    warn_of_srun(&args.command[0]);
    let ssh = args.launching.placing.nodes.ssh();
    let mut command = MpiCommand::new(&args.command)
        .format(args.format)
        .ssh(ssh.clone());
    if let Some(cores) = args.launching.placing.request.cores() {
        command = command.threads(cores);
    }
    if launch.request.needs_gpus() {
        command = command.find_gpu_exec_through(&ssh).await;
    }

    // An attempt's hostfiles last until the next attempt starts, or this command ends.
    let mut hostfiles = None;
    let prepare = |placement: &Placement, claim: &Claim, attempt: u32| {
        let directory = hostfiles.insert(ScratchDirectory::new()?);
        let placement = args.launching.placing.for_hostfile(placement.clone());
        tell(ipv6_warning(&placement).as_slice());
        command.prepare(&placement, claim, attempt, directory.path())
    };
    let Launch {
        client,
        request,
        launcher,
        recovery,
        ..
    } = &mut launch;
    let report = client.alloc(request, launcher, recovery, prepare).await;
    launch.conclude(report).await
}

fn warn_of_srun(program: &OsStr) {
    if Path::new(program).ends_with("srun") {
        let warning =
            "rollcall: srun lays out its tasks by itself; `rollcall run` keeps to the map";
        tell(&[warning.into()]);
    }
}
