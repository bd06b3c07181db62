//! A policy of one's own, in async code: `cargo run -p rollcall-client --example scheduler [NODES]`.

use std::sync::Arc;

use rollcall_client::{Client, Format, Offer, Request, Scheduler};

/// Fills the nodes from the end of the list, and leaves the first ones to those who log in.
struct LastFirst;

impl Scheduler for LastFirst {
    fn choose(&self, offers: &[Offer<'_>], mut ranks: u32) -> Result<Vec<u32>, String> {
        let mut slots = vec![0; offers.len()];
        for (slots, offer) in slots.iter_mut().zip(offers).rev() {
            *slots = offer.room.min(ranks);
            ranks -= *slots;
        }
        Ok(slots)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let nodes = std::env::args()
        .nth(1)
        .map_or_else(Client::usual, |nodes| Client::open(&nodes))?;
    let placement = nodes
        .scheduler(Arc::new(LastFirst))
        .map(&Request::range(1..=4))
        .await?;
    Ok(placement.write(Format::OpenMpi, &mut std::io::stdout())?)
}
