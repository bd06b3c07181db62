//! Open MPI's hostfile.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    // Daemons on two ports of one host share a name, and Open MPI refuses a host with slots on two lines.
    let mut slots: HashMap<&str, u32> = HashMap::new();
    for node in &placement.nodes {
        *slots.entry(&node.name).or_default() += node.slots;
    }
    placement.nodes.iter().try_for_each(|node| match slots.remove(node.name.as_str()) {
        Some(slots) => writeln!(out, "{} slots={slots}", node.name),
        None => Ok(()),
    })
}
