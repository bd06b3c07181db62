//! GNU parallel's sshloginfile, in which `:` is this machine.

use std::io::{self, Write};

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    super::hosts(placement)
        .into_iter()
        .try_for_each(|(node, slots)| {
            writeln!(
                out,
                "{slots}/{}",
                if node.is_local() { ":" } else { &node.name }
            )
        })
}
