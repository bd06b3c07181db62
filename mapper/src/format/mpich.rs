//! The host file of MPICH's Hydra, and of Intel MPI.

use std::io::{self, Write};

use super::hosts::hosts;
use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    for host in hosts(placement) {
        writeln!(out, "{}:{}", host.first.name, host.slots)?;
    }
    Ok(())
}
