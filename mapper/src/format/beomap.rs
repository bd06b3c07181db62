//! beomap's line: for each rank, its node's place in the host list, or -1 for this machine.

use std::io::{self, Write};

use crate::placement::{Assignment, Placement};

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let mut separator = "";
    for node in &placement.nodes {
        let number = node_number(node);
        for _ in 0..node.slots {
            write!(out, "{separator}{number}")?;
            separator = ":";
        }
    }
    writeln!(out)
}

fn node_number(assignment: &Assignment) -> i64 {
    if assignment.is_local() {
        return -1;
    }
    match assignment.node.place {
        Some(place) => place.into(),
        None => assignment.node_index as i64,
    }
}
