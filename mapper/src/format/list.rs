//! A host name a line, once for each rank, as in `PBS_NODEFILE`.

use std::io::{self, Write};

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    for node in &placement.nodes {
        for _ in 0..node.slots {
            writeln!(out, "{}", node.reachable_name())?;
        }
    }
    Ok(())
}
