//! `rollcall alloc`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rollcall_client::run::Job;
use rollcall_client::store::Claim;
use rollcall_client::{Format, Placement};

use super::gpu_exec;
use crate::failure::Failure;
use crate::launching::{EXIT_CODES, Launch, LaunchingArgs};

/// Pick nodes, hold them while a command runs, and point its mpirun at them
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// The format of the file that {hostfile} stands for
    #[arg(long, default_value = "openmpi", value_parser = super::formats())]
    format: Format,
    /// What to run on this machine; {hostfile} and {np} are filled in
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    launching: LaunchingArgs,
}

/// An argument may hold any bytes.
fn filled(argument: &OsStr, marks: [(&str, &[u8]); 2]) -> OsString {
    let (mut rest, mut filled) = (argument.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let mark = marks
            .iter()
            .find_map(|(mark, value)| Some((*value, rest.strip_prefix(mark.as_bytes())?)));
        let (value, after) = mark.unwrap_or((std::slice::from_ref(first), after));
        filled.extend_from_slice(value);
        rest = after;
    }
    OsString::from_vec(filled)
}

fn command(
    args: &Args,
    placement: &Placement,
    claim: &Claim,
    directory: &Path,
) -> io::Result<Command> {
    let file = |format: Format| -> io::Result<PathBuf> {
        let (mut text, path) = (Vec::new(), directory.join(format.name()));
        placement.write(format, &mut text)?;
        std::fs::write(&path, text).map(|()| path)
    };
    let (hostfile, openmpi, mpich, np) = (
        file(args.format)?,
        file(Format::OpenMpi)?,
        file(Format::Mpich)?,
        placement.ranks().to_string(),
    );
    let mut words = args.command.iter().map(|word| {
        filled(
            word,
            [
                ("{hostfile}", hostfile.as_os_str().as_bytes()),
                ("{np}", np.as_bytes()),
            ],
        )
    });
    let mut command = Command::new(words.next().unwrap_or_default());
    command
        .args(words)
        .env("ROLLCALL_HOSTFILE", hostfile)
        .env("ROLLCALL_PLACEMENT", file(Format::Json)?);
    command
        .env("ROLLCALL_NP", np)
        .env("ROLLCALL_CLAIM", &claim.id);
    command.env(
        "ROLLCALL_NODES",
        rollcall_schemas::nodeset::fold_for_slurm(placement.nodes.iter().map(|node| &*node.name)),
    );
    command.envs(
        [
            "OMPI_MCA_orte_default_hostfile",
            "PRTE_MCA_prte_default_hostfile",
        ]
        .map(|name| (name, &openmpi)),
    );
    command.envs(["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"].map(|name| (name, &mpich)));
    // MPI would bind from core 0 on, where another job's ranks may be. The kernel keeps unbound ranks apart.
    let mut defaults = vec![
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("PRTE_MCA_hwloc_default_binding_policy", "none"),
        ("I_MPI_PIN", "0"),
    ];
    if placement.short_name_clash().is_some() {
        defaults.extend([
            ("OMPI_MCA_orte_keep_fqdn_hostnames", "1"),
            ("PRTE_MCA_prte_keep_fqdn_hostnames", "1"),
        ]);
    }
    command.envs(
        defaults
            .into_iter()
            .filter(|(name, _)| std::env::var_os(name).is_none()),
    );
    command.envs(gpu_exec::variables(placement));
    Ok(command)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut launch = Launch::prepare(&args.launching, Ok(Job::new(&args.command)), false)?;
    let mut directory = None;
    let prepare = |placement: &Placement, claim: &Claim, attempt: u32| {
        let directory = directory.insert(tempfile::Builder::new().prefix("rollcall-").tempdir()?);
        let placement = args.launching.placing.for_hostfile(placement.clone());
        let mut command = command(&args, &placement, claim, directory.path())?;
        command.env("ROLLCALL_ATTEMPT", attempt.to_string());
        Ok(command)
    };
    let report = launch
        .client
        .alloc(
            &launch.request,
            &mut launch.launcher,
            &launch.recovery,
            prepare,
        )
        .await;
    launch.conclude(report).await
}
