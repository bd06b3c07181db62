//! `rollcall map`.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use rollcall_client::store::{Claim, Lease};
use rollcall_client::{Client, Error, Format, Placement, Request};

use crate::durations;
use crate::failure::Failure;
use crate::placing::{PlacingArgs, format_parser, ipv6_warning};
use crate::terminal::{on_stdout, tell};

/// Pick the nodes for a job, and print them for its launcher
#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 placed, 1 failed, 2 bad usage, 3 does not fit now, 4 can never fit."
)]
pub struct Args {
    /// How to print the placement
    #[arg(long, default_value = "openmpi", value_parser = format_parser())]
    format: Format,
    /// Keep others off the placement for this long, at most 30 days
    #[arg(long, value_name = "DURATION", value_parser = durations::claim)]
    claim: Option<Duration>,
    #[command(flatten)]
    placing: PlacingArgs,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let format = args.format;
    let (mut client, request) = args.placing.open()?;
    // These formats list the nodes that were not taken, with or without `--explain`.
    if format.has_reasons() {
        client = client.reasons(true);
    }
    let narrator = args.placing.narrator(|line| tell(&[line.into()]));
    let observer = Arc::clone(&narrator);
    let client = client.observe(move |event| observer.on_event(&event));

    let mut out = BufWriter::new(io::stdout());
    let (placement, claim) = match place(&client, &request, args.claim).await {
        Ok(placed) => placed,
        Err(error) => {
            let failure = narrator.refuse(error);
            if let Failure::NoFit(no_fit) = &failure {
                // The exit code matters more than a reader that has gone.
                let _ = no_fit.write(format, &mut out).and_then(|()| out.flush());
            }
            return Err(failure);
        }
    };
    narrator.explain(&placement);
    let placement = args.placing.for_hostfile(placement);
    if let Format::OpenMpi | Format::Rankfile = format {
        warn_of_short_names(&placement);
    }

    if let Format::OpenMpi | Format::Rankfile | Format::Mpich | Format::Pvm = format {
        tell(ipv6_warning(&placement).as_slice());
    }

    if let Err(error) = placement.write(format, &mut out).and_then(|()| out.flush()) {
        // Nobody has learnt which nodes the claim holds, so it is of no use.
        if let Some(claim) = claim {
            let _ = client.claims().release(&claim.id).await;
        }
        return Err(on_stdout(error).into());
    }
    if let Some(claim) = claim {
        tell(&[format!(
            "claimed; `rollcall claims --release {}{}` ends it early",
            claim.id,
            args.placing.nodes.from.repeated()
        )]);
    }
    Ok(())
}

/// Maps the request, and claims the placement if `claim_for` is given.
async fn place(
    client: &Client,
    request: &Request,
    claim_for: Option<Duration>,
) -> Result<(Placement, Option<Claim>), Error> {
    match claim_for {
        Some(duration) => {
            let (placement, claim) = client.claim(request, Lease::lasting(duration)).await?;
            Ok((placement, Some(claim)))
        }
        None => Ok((client.map(request).await?, None)),
    }
}

fn warn_of_short_names(placement: &Placement) {
    if let Some((one, other)) = placement.short_name_clash() {
        tell(&[format!(
            "rollcall: Open MPI takes {one} and {other} for one host, by their short name; \
             --addresses avoids that"
        )]);
    }
}
