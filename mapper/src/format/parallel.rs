//! GNU parallel's sshloginfile, in which `:` is this machine.

use std::io::{self, Write};

use super::hosts::hosts;
use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    for host in hosts(placement) {
        let login = if host.first.is_local() {
            ":"
        } else {
            host.first.reachable_name()
        };
        writeln!(out, "{}/{login}", host.slots)?;
    }
    Ok(())
}
