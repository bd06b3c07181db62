//! `rollcall gpu-exec`: gives one rank of a job under `alloc` its own GPUs.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rollcall_client::run::RankGpus;

use crate::failure::Failure;
use crate::terminal::tell;

/// The exit codes with which a shell says that a program was not found, or could not be run.
const NOT_FOUND: u8 = 127;
const CANNOT_RUN: u8 = 126;

/// Run a rank with only its own GPUs: rollcall alloc --gpus 1 -- mpirun rollcall gpu-exec ./job
#[derive(clap::Args)]
pub struct Args {
    /// The rank's program
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Replaces this process with the rank's program. It returns only if that fails.
pub fn run(args: Args) -> Result<(), Failure> {
    let system = rustix::system::uname();
    let gpus = RankGpus::of_this_process(&system.nodename().to_string_lossy())
        .map_err(|error| Failure::Usage(error.to_string()))?;

    let program = &args.command[0];
    let cause = Command::new(program)
        .args(&args.command[1..])
        .envs(gpus.variables())
        .exec();

    let program = program.display();
    tell(&[format!("rollcall: cannot run {program}: {cause}")]);
    match cause.kind() {
        ErrorKind::NotFound => Err(Failure::Told(NOT_FOUND)),
        _ => Err(Failure::Told(CANNOT_RUN)),
    }
}
