//! beomap's line: for each rank, its node's place in the host list, or -1 for this machine.

use std::io::{self, Write};

use crate::placement::{Assignment, Placement};

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let number = |node: &Assignment| {
        if node.is_local() {
            -1
        } else {
            node.node.place.map_or(node.index as i64, i64::from)
        }
    };
    let ranks = placement
        .nodes
        .iter()
        .flat_map(|node| std::iter::repeat_n(number(node), node.slots as usize));
    ranks.enumerate().try_for_each(|(rank, number)| {
        write!(out, "{}{number}", if rank > 0 { ":" } else { "" })
    })?;
    writeln!(out)
}
