//! `rollcall alloc`.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::task::Poll;

use rollcall_client::store::{Claim, Lease, Store};
use rollcall_client::{Format, Placement};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::gpu_exec;
use crate::failure::Failure;
use crate::placing::PlacingArgs;
use crate::terminal::tell;

const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];

/// Pick nodes, hold them while a command runs, and point its mpirun at them
#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: the command's; 125 bad usage or no placement, 126 cannot be run, 127 not found."
)]
pub struct Args {
    /// The format of the file that {hostfile} stands for
    #[arg(long, default_value = "openmpi", value_parser = super::formats())]
    format: Format,
    /// What to run on this machine; {hostfile} and {np} are filled in
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    placing: PlacingArgs,
}

/// An argument may hold any bytes.
fn filled(argument: &OsStr, marks: [(&str, &[u8]); 2]) -> OsString {
    let (mut rest, mut filled) = (argument.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let mark = marks.iter().find_map(|(mark, value)| Some((*value, rest.strip_prefix(mark.as_bytes())?)));
        let (value, after) = mark.unwrap_or((std::slice::from_ref(first), after));
        filled.extend_from_slice(value);
        rest = after;
    }
    OsString::from_vec(filled)
}

fn command(args: &Args, placement: &Placement, claim: &Claim, directory: &Path) -> io::Result<Command> {
    let file = |format: Format| -> io::Result<PathBuf> {
        let (mut text, path) = (Vec::new(), directory.join(format.name()));
        placement.write(format, &mut text)?;
        std::fs::write(&path, text).map(|()| path)
    };
    let (hostfile, openmpi, mpich, np) =
        (file(args.format)?, file(Format::OpenMpi)?, file(Format::Mpich)?, placement.ranks().to_string());
    let mut words = args
        .command
        .iter()
        .map(|word| filled(word, [("{hostfile}", hostfile.as_os_str().as_bytes()), ("{np}", np.as_bytes())]));
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env("ROLLCALL_HOSTFILE", hostfile).env("ROLLCALL_PLACEMENT", file(Format::Json)?);
    command.env("ROLLCALL_NP", np).env("ROLLCALL_CLAIM", &claim.id);
    command.env(
        "ROLLCALL_NODES",
        rollcall_schemas::nodeset::fold_for_slurm(placement.nodes.iter().map(|node| &*node.name)),
    );
    command.envs(
        ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"].map(|name| (name, &openmpi)),
    );
    command.envs(["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"].map(|name| (name, &mpich)));
    // MPI would bind from core 0 on, where another job's ranks may be. The kernel keeps unbound ranks apart.
    let mut defaults = vec![
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("PRTE_MCA_hwloc_default_binding_policy", "none"),
        ("I_MPI_PIN", "0"),
    ];
    if placement.short_name_clash().is_some() {
        defaults
            .extend([("OMPI_MCA_orte_keep_fqdn_hostnames", "1"), ("PRTE_MCA_prte_keep_fqdn_hostnames", "1")]);
    }
    command.envs(defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    command.envs(gpu_exec::variables(placement));
    Ok(command)
}

pub fn not_started(program: &OsStr, cause: &io::Error) -> Failure {
    tell(&[format!("rollcall: cannot run {}: {cause}", program.display())]);
    Failure::Told(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// A terminal sends its keys' signals to the command by itself.
fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty")
        .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}

async fn supervise(args: &Args, placement: &Placement, claim: &Claim, store: &Store) -> Result<(), Failure> {
    let listen =
        |number: Signal| signal(SignalKind::from_raw(number.as_raw())).map(|stream| (number, stream));
    let mut signals = PASSED_ON
        .into_iter()
        .filter(|number| !is_ignored(*number))
        .map(listen)
        .collect::<io::Result<Vec<_>>>()?;
    let directory = tempfile::Builder::new().prefix("rollcall-").tempdir()?;
    let mut child = command(args, placement, claim, directory.path())?
        .spawn()
        .map_err(|cause| not_started(&args.command[0], &cause))?;
    let mut holding = std::pin::pin!(async {
        store.hold(claim).await;
        tell(&["rollcall: the claim was released; the command goes on without it".into()]);
        std::future::pending::<()>().await
    });
    let status = loop {
        let next = std::future::poll_fn(|context| {
            signals
                .iter_mut()
                .find_map(|(number, stream)| stream.poll_recv(context).is_ready().then_some(*number))
                .map_or(Poll::Pending, Poll::Ready)
        });
        tokio::select! {
            status = child.wait() => break status?,
            () = &mut holding => {}
            number = next => if !(PASSED_ON[..2].contains(&number) && is_in_foreground()) {
                child.id().and_then(|id| Pid::from_raw(id as i32)).into_iter().for_each(|pid| _ = kill_process(pid, number));
            },
        }
    };
    match status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) {
        0 => Ok(()),
        code => Err(Failure::Told(code as u8)),
    }
}

/// Under nohup, the command must inherit that.
fn is_ignored(number: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (number.as_raw() - 1) & 1 == 1)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    // Only the program: its arguments may hold secrets, and everyone can read the claims.
    let (store, lease) = (Store::usual(), Lease::for_a_job().note(&args.command[0].to_string_lossy()));
    let (placement, Some(claim)) = args.placing.place(Some(lease)).await? else { return Ok(()) };
    let outcome = supervise(&args, &placement, &claim, &store).await;
    if let Err(error) = store.release(&claim).await {
        tell(&[format!("rollcall: the claim is not released, and expires within a minute: {error}")]);
    }
    outcome
}
