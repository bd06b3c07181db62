//! `rollcall health`.

use std::io::ErrorKind;

use rollcall_client::checkup::{Health, HealthCheck, SlurmOutcome, accept_hardware};
use rollcall_client::doctor::Finding;
use rollcall_support::text::{excerpt, printable};

use crate::doctor_args::FloorArgs;
use crate::failure::Failure;
use crate::terminal::{self, tell};

const EXIT_NOT_HEALTHY: u8 = 1;

/// Judge this node, as Slurm's health check or epilog
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 healthy, 1 not healthy or not known to be, 2 bad usage.")]
pub struct Args {
    /// Drain the node in Slurm while it is not healthy, and resume it when it is again
    #[arg(long)]
    slurm: bool,
    /// Take the node's hardware as it is now for what it should have, and judge nothing
    #[arg(long, conflicts_with_all = ["slurm", "floor"])]
    accept_hardware: bool,
    #[command(flatten)]
    floors: FloorArgs,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    if args.accept_hardware {
        return accept().await;
    }
    let check = HealthCheck::run(&args.floors.doctor(), args.slurm).await;
    // Slurm and cron read the exit code, whether or not anyone reads the output.
    if let Err(error) = terminal::print(&report(&check))
        && error.kind() != ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    if let Some(error) = &check.unrecorded {
        tell(&[format!(
            "rollcall: a loss of hardware will go unnoticed: {error}"
        )]);
    }
    if let Some(Err(error)) = &check.slurm {
        tell(&[format!("rollcall: nothing is changed in Slurm: {error}")]);
    }
    match check.health {
        Health::Sound | Health::Unsteady => Ok(()),
        Health::Faulty | Health::Unknown => Err(Failure::Told(EXIT_NOT_HEALTHY)),
    }
}

async fn accept() -> Result<(), Failure> {
    let accepted = accept_hardware().await;
    let accepted = accepted.map_err(|error| Failure::Failed(error.to_string()))?;
    let mut text = String::new();
    for finding in &accepted {
        text += &format!("accepted: {}\n", message(finding));
    }
    if accepted.is_empty() {
        text += "the node has lost no hardware\n";
    }
    Ok(terminal::print(&text)?)
}

/// The verdict, a line for each finding, and what was done in Slurm.
fn report(check: &HealthCheck) -> String {
    let mut text = String::from(match check.health {
        Health::Sound => "healthy\n",
        Health::Faulty => "not healthy\n",
        Health::Unsteady => "healthy in some readings, and not in others\n",
        Health::Unknown => "not known to be healthy\n",
    });
    for finding in &check.findings {
        // The message of a node's state starts with that state already.
        let kind = format!("{}: ", finding.kind);
        let message = message(finding);
        text += &format!(
            "  {kind}{}\n",
            message.strip_prefix(&kind).unwrap_or(&message)
        );
    }
    let in_slurm = match &check.slurm {
        Some(Ok(SlurmOutcome::Drained { node, .. })) => format!("drained {node} in Slurm"),
        Some(Ok(SlurmOutcome::Resumed { node })) => format!("resumed {node} in Slurm"),
        Some(Ok(SlurmOutcome::LeftToOthers(node))) => format!(
            "left as it is in Slurm, which has it {} ({})",
            node.state.as_deref().unwrap_or_default(),
            node.reason.as_deref().unwrap_or("no reason is given")
        ),
        Some(Ok(SlurmOutcome::Unchanged) | Err(_)) | None => return text,
    };
    text + &printable(&in_slurm) + "\n"
}

fn message(finding: &Finding) -> String {
    printable(&excerpt(&finding.message, 600)).into_owned()
}
