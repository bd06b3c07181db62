//! Holds up to 16 cores for a moment, and prints their hostfile.
//!
//! Run it with `cargo run -p rollcall-client --example claim [NODES]`.

use rollcall_client::store::Lease;
use rollcall_client::{Client, Format, Request, blocking};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = match std::env::args().nth(1) {
        Some(nodes) => Client::open(&nodes)?,
        None => Client::usual()?,
    };
    let client = blocking::Client::new(client)?;

    let lease = Lease::for_a_job().note("an example");
    let claim = client.claim(&Request::range(1..=16), lease)?;
    let placement = claim.placement();
    placement.write(Format::OpenMpi, &mut std::io::stdout())?;

    // A launcher would run its job here.
    claim.release()?;
    Ok(())
}
