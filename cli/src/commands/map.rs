//! `rollcall map`.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use rollcall_client::Format;
use rollcall_client::store::Lease;
use rollcall_schemas::text::parse_duration;

use crate::failure::Failure;
use crate::placing::PlacingArgs;
use crate::terminal::{on_stdout, tell};

/// Pick the nodes for a job, and print them for its launcher
#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 placed, 1 failed, 2 bad usage, 3 does not fit now, 4 can never fit."
)]
pub struct Args {
    /// How to print the placement
    #[arg(long, default_value = "openmpi", value_parser = super::formats())]
    format: Format,
    /// Keep others off the placement for this long, at most 30 days
    #[arg(long, value_name = "DURATION", value_parser = claim_time)]
    claim: Option<Duration>,
    #[command(flatten)]
    placing: PlacingArgs,
}

fn claim_time(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text).map_err(|error| error.to_string())?)
        .filter(|time| *time <= Lease::LONGEST)
        .ok_or_else(|| "a claim lasts at most 30 days".into())
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout());
    let ((client, request), narrator) = (
        args.placing.open()?,
        args.placing.narrator(|line| tell(&[line.into()])),
    );
    let observer = Arc::clone(&narrator);
    let has_reasons = args.placing.explain || matches!(args.format, Format::Json | Format::Xml);
    let client = client
        .reasons(has_reasons)
        .observe(move |event| observer.on_event(&event));
    let placed = match args.claim.map(Lease::lasting) {
        Some(lease) => client
            .claim(&request, lease)
            .await
            .map(|(placement, claim)| (placement, Some(claim))),
        None => client
            .map(&request)
            .await
            .map(|placement| (placement, None)),
    };
    let (placement, claim) =
        placed
            .map_err(|error| narrator.refuse(error))
            .inspect_err(|failure| {
                if let Failure::NoFit(no_fit) = failure {
                    // The exit code matters more than a reader that has gone.
                    let _ = no_fit
                        .write(args.format, &mut out)
                        .and_then(|()| out.flush());
                }
            })?;
    narrator.explain(&placement);
    let placement = args.placing.for_hostfile(placement);
    if let Some((one, other)) = placement
        .short_name_clash()
        .filter(|_| matches!(args.format, Format::OpenMpi | Format::Rankfile))
    {
        tell(&[format!(
            "rollcall: Open MPI takes {one} and {other} for one host, by their short name; --addresses avoids that"
        )]);
    }
    let written = placement
        .write(args.format, &mut out)
        .and_then(|()| out.flush());
    match (claim, &written) {
        (Some(claim), Ok(())) => tell(&[format!(
            "claimed; `rollcall claims --release {}` ends it early",
            claim.id
        )]),
        // Nobody has learnt which nodes it holds.
        (Some(claim), Err(_)) => _ = client.claims().release(&claim.id).await,
        (None, _) => {}
    }
    Ok(written.map_err(on_stdout)?)
}
