//! Surveys, maps and claims without a runtime.

use std::time::Duration;

use rollcall_client::blocking::{Claim, Client};
use rollcall_client::store::{Lease, Store};
use rollcall_client::{Error, Format, Request};

pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lab = rollcall_client::Client::hosts_named("@lab")?;
    let gpu_node = rollcall_client::Client::hosts_named("@gpu")?;

    let client = Client::open("")?;
    client.set_timeout(Duration::from_secs(60))?;
    client.adjust(|client| client.store(Store::at("own-claims")));
    client.add_hosts(&lab)?;
    assert_eq!(client.survey()?.nodes.len(), 4);

    let claim: Claim = client.claim(&Request::range(4..=64), Lease::for_a_job())?;
    let mut hostfile = Vec::new();
    claim.placement().write(Format::OpenMpi, &mut hostfile)?;
    assert_eq!(hostfile, b"127.0.0.11 slots=4\n127.0.0.12 slots=4\n");
    assert!(claim.is_held() && !claim.id().is_empty());

    // Threads can share a client.
    let refusal = std::thread::scope(|scope| scope.spawn(|| client.map(&Request::new(1))).join());
    assert!(matches!(refusal, Ok(Err(Error::NoFit(no_fit))) if !no_fit.is_never()));

    claim.release()?;
    client.remove_hosts(&gpu_node)?;
    assert_eq!(client.map(&Request::range(1..=64))?.ranks(), 4);

    let live = Client::new(rollcall_client::Client::open("@gpu")?)?;
    live.set_timeout(Duration::from_secs(60))?;
    let live = live.live()?.interruptible(|| false);
    assert_eq!(live.survey()?.nodes[0].hostname.as_deref(), Some("n1"));
    Ok(())
}
