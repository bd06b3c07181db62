//! A policy of one's own, in async code.
//!
//! Run it with `cargo run -p rollcall-client --example scheduler [NODES]`.

use std::sync::Arc;

use rollcall_client::{Client, Format, Offer, Request, Scheduler};

/// Fills the nodes from the end of the list, and leaves the first ones to those who log in.
struct LastFirst;

impl Scheduler for LastFirst {
    fn choose(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, String> {
        let mut slots = vec![0; offers.len()];
        let mut ranks_left = ranks;
        for (index, offer) in offers.iter().enumerate().rev() {
            slots[index] = offer.room.min(ranks_left);
            ranks_left -= slots[index];
        }
        Ok(slots)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = match std::env::args().nth(1) {
        Some(nodes) => Client::open(&nodes)?,
        None => Client::usual()?,
    };
    let client = client.scheduler(Arc::new(LastFirst));

    let placement = client.map(&Request::range(1..=4)).await?;
    placement.write(Format::OpenMpi, &mut std::io::stdout())?;
    Ok(())
}
