//! The nodes as one set with ranges, as Slurm, ClusterShell and pdsh take it.

use std::io::{self, Write};

use rollcall_schemas::nodeset::fold_for_slurm;

use crate::placement::Placement;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let names = placement.nodes.iter().map(|node| &*node.name);
    writeln!(out, "{}", fold_for_slurm(names))
}
