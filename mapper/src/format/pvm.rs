//! PVM's hostfile. A speed of 1000 is the mean of the job's nodes.

use std::io::{self, Write};

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let speed = |share: f64| {
        (share * placement.nodes.len() as f64 * 1000.0)
            .round()
            .clamp(1.0, 1e6)
    };
    super::hosts(placement)
        .into_iter()
        .try_for_each(|(node, _)| writeln!(out, "{} sp={}", node.name, speed(node.share)))
}
