//! Open MPI's rankfile, which binds each rank to its cores by their logical indices.

use std::io::{self, Write};

use rollcall_schemas::IdSet;

use super::hosts::name_for_mpi;
use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let mut rank = 0;
    for node in &placement.nodes {
        let name = name_for_mpi(node)?;
        let cores_per_rank = node
            .core_indices
            .len()
            .min(placement.cores_per_rank as usize);
        // The ranks of an oversubscribed node go round its cores more than once.
        let mut cores = node.core_indices.iter().copied().cycle();
        for _ in 0..node.slots {
            let own_cores: IdSet = cores.by_ref().take(cores_per_rank).collect();
            writeln!(out, "rank {rank}={name} slot={own_cores}")?;
            rank += 1;
        }
    }
    Ok(())
}
