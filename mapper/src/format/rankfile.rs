//! Open MPI's rankfile, which binds each rank to its cores by their logical indices.

use std::io::{self, Write};

use rollcall_schemas::IdSet;

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let mut rank = 0;
    for node in &placement.nodes {
        let mut cores = node.core_places.iter().copied().cycle();
        for _ in 0..node.slots {
            let own: IdSet = cores
                .by_ref()
                .take(
                    node.core_places
                        .len()
                        .min(placement.cores_per_rank as usize),
                )
                .collect();
            writeln!(out, "rank {rank}={} slot={own}", node.name)?;
            rank += 1;
        }
    }
    Ok(())
}
