//! Open MPI's hostfile.

use std::io::{self, Write};

use super::hosts::{hosts, name_for_mpi};
use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    for host in hosts(placement) {
        writeln!(out, "{} slots={}", name_for_mpi(host.first)?, host.slots)?;
    }
    Ok(())
}
