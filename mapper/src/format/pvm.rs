//! PVM's hostfile. A speed of 1000 is the mean of the job's nodes.

use std::io::{self, Write};

use super::hosts::{hosts, name_for_mpi};
use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let node_count = placement.nodes.len() as f64;
    for host in hosts(placement) {
        let speed = (host.first.share * node_count * 1000.0).round();
        // PVM takes speeds from 1 to 1,000,000.
        writeln!(
            out,
            "{} sp={}",
            name_for_mpi(host.first)?,
            speed.clamp(1.0, 1e6)
        )?;
    }
    Ok(())
}
