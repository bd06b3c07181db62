//! A host name a line, once for each rank, as in `PBS_NODEFILE`.

use std::io::{self, Write};

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    placement
        .nodes
        .iter()
        .try_for_each(|node| (0..node.slots).try_for_each(|_| writeln!(out, "{}", node.name)))
}
