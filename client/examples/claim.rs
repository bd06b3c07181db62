//! Holds up to 16 cores for a moment, and prints their hostfile: `cargo run -p rollcall-client --example claim [NODES]`.

use rollcall_client::store::Lease;
use rollcall_client::{Client, Format, Request, blocking};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let nodes = std::env::args()
        .nth(1)
        .map_or_else(Client::usual, |nodes| Client::open(&nodes))?;
    let claim = blocking::Client::new(nodes)?.claim(
        &Request::range(1..=16),
        Lease::for_a_job().note("an example"),
    )?;
    claim
        .placement()
        .write(Format::OpenMpi, &mut std::io::stdout())?;
    // A launcher would start its job here.
    Ok(claim.release()?)
}
