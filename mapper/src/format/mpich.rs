//! The host file of MPICH's Hydra, and of Intel MPI.

use std::io::{self, Write};

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    super::hosts(placement)
        .into_iter()
        .try_for_each(|(node, slots)| writeln!(out, "{}:{slots}", node.name))
}
