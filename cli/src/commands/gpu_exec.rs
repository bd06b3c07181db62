//! `rollcall gpu-exec`: gives one rank of a job under `alloc` its own GPUs.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rollcall_client::{Assignment, Placement};

use crate::failure::Failure;
use crate::terminal::tell;

/// `NAME/HOSTNAME+VARIABLE+UUIDS+UUIDS...` with a list a rank, and `=` between nodes. Open MPI passes on only its own
/// variables, so this is named as one.
const TABLE: &str = "OMPI_MCA_rollcall_gpus";
const LOCAL_RANKS: [&str; 4] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "LOCAL_RANK",
    "SLURM_LOCALID",
];

/// Run a rank with only its own GPUs: rollcall alloc --gpus 1 -- mpirun rollcall gpu-exec ./job
#[derive(clap::Args)]
pub struct Args {
    /// The rank's program
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A job on one node sees its GPUs without this command too.
pub fn variables(placement: &Placement) -> Vec<(&'static str, String)> {
    let row = |node: &Assignment| {
        let hostname = node
            .node
            .hostname
            .as_deref()
            .filter(|name| rollcall_schemas::nodeset::is_host_name(name))
            .unwrap_or_default();
        let ranks: Vec<_> = node.gpus_by_rank().map(|own| own.join(",")).collect();
        format!(
            "{}/{hostname}+{}+{}",
            node.name,
            node.gpu_variable(),
            ranks.join("+")
        )
    };
    let rows: Vec<_> = placement
        .nodes
        .iter()
        .filter(|node| !node.gpus.is_empty())
        .map(row)
        .collect();
    match &placement.nodes[..] {
        _ if rows.is_empty() => Vec::new(),
        [only] => vec![
            (TABLE, rows.join("=")),
            (only.gpu_variable(), only.gpus.join(",")),
        ],
        _ => vec![(TABLE, rows.join("="))],
    }
}

/// The variable and its value.
fn own<'a>(table: &'a str, host: &str, rank: usize) -> Result<(&'a str, &'a str), String> {
    let rows: Vec<Vec<&str>> = table
        .split('=')
        .map(|row| row.split('+').collect())
        .collect();
    let named = |same: &dyn Fn(&str) -> bool| rows.iter().find(|row| row[0].split('/').any(same));
    let row = named(&|name| name == host)
        .or_else(|| named(&|name| name.split('.').next() == host.split('.').next()));
    let row = row
        .or(rows.first().filter(|_| rows.len() == 1))
        .ok_or_else(|| format!("the job has no GPUs on {host}"))?;
    row.get(1)
        .copied()
        .zip(row.get(2 + rank).copied())
        .ok_or_else(|| {
            format!(
                "the job has GPUs for fewer than {} ranks on {host}",
                rank + 1
            )
        })
}

pub fn run(args: Args) -> Result<(), Failure> {
    let table = std::env::var(TABLE)
        .map_err(|_| Failure::Usage("gpu-exec works under `rollcall alloc --gpus`".into()))?;
    let rank = LOCAL_RANKS
        .iter()
        .find_map(|name| std::env::var(name).ok()?.parse::<u16>().ok())
        .unwrap_or(0);
    let (variable, uuids) = own(
        &table,
        &rustix::system::uname().nodename().to_string_lossy(),
        rank.into(),
    )
    .map_err(Failure::Usage)?;
    let cause = Command::new(&args.command[0])
        .args(&args.command[1..])
        .env(variable, uuids)
        .exec();
    tell(&[format!(
        "rollcall: cannot run {}: {cause}",
        args.command[0].display()
    )]);
    Err(Failure::Told(if cause.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    }))
}
