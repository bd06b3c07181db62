//! XML, which also carries the reasons.

use std::io::{self, Write};

use rollcall_schemas::Layout;
use rollcall_schemas::model::{ErrorReply, PlacedNode, PlacementReport, UnplacedNode};

use crate::placement::{Assignment, NoFit, Placement};
use crate::rejection::Rejection;

fn unplaced(rejections: &[Rejection]) -> Vec<UnplacedNode> {
    let node = |one: &Rejection| {
        UnplacedNode::with(|n| {
            (n.name, n.code, n.reason) = (
                one.name.clone(),
                Some(one.code().into()),
                Some(one.reason()),
            )
        })
    };
    rejections.iter().map(node).collect()
}

fn print(report: &PlacementReport, out: &mut dyn Write) -> io::Result<()> {
    let mut text = Vec::new();
    report.write_xml(Layout::Indented, &mut text);
    out.write_all(&text)
}

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let placed = |one: &Assignment| {
        PlacedNode::with(|node| {
            (node.name, node.slots, node.share) =
                (one.name.clone(), Some(one.slots), Some(one.share));
            node.gpus = (!one.gpus.is_empty()).then(|| one.gpus.iter().collect());
        })
    };
    let report = PlacementReport::with(|report| {
        report.nodes = placement.nodes.iter().map(placed).collect();
        (report.rejected, report.spare) =
            (unplaced(&placement.rejected), unplaced(&placement.spare));
    });
    print(&report, out)
}

pub(super) fn write_refusal(no_fit: &NoFit, out: &mut dyn Write) -> io::Result<()> {
    let error = Some(ErrorReply::new(no_fit.code(), no_fit.to_string()));
    print(
        &PlacementReport::with(|report| {
            (report.rejected, report.error) = (unplaced(&no_fit.rejected), error)
        }),
        out,
    )
}
