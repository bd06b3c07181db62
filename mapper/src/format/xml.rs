//! XML, which also carries the reasons.

use std::io::{self, Write};

use rollcall_schemas::Layout;
use rollcall_schemas::model::{ErrorReply, PlacedNode, PlacementReport, UnplacedNode};

use crate::placement::{Assignment, NoFit, Placement, Rejection};

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    let report = PlacementReport::with(|report| {
        report.nodes = placement.nodes.iter().map(placed_node).collect();
        report.rejected = placement.rejected.iter().map(unplaced_node).collect();
        report.spare = placement.spare.iter().map(unplaced_node).collect();
    });
    write_report(&report, out)
}

pub(super) fn write_refusal(no_fit: &NoFit, out: &mut dyn Write) -> io::Result<()> {
    let report = PlacementReport::with(|report| {
        report.rejected = no_fit.rejected.iter().map(unplaced_node).collect();
        report.error = Some(ErrorReply::new(no_fit.code(), no_fit.to_string()));
    });
    write_report(&report, out)
}

fn placed_node(assignment: &Assignment) -> PlacedNode {
    PlacedNode::with(|node| {
        node.name = assignment.name.clone();
        node.slots = Some(assignment.slots);
        node.share = Some(assignment.share);
        if !assignment.gpus.is_empty() {
            node.gpus = Some(assignment.gpus.iter().collect());
        }
        if !assignment.gpu_indices.is_empty() {
            let indices = assignment.gpu_indices.iter().map(u32::to_string);
            node.gpu_indices = Some(indices.collect());
        }
    })
}

fn unplaced_node(rejection: &Rejection) -> UnplacedNode {
    UnplacedNode::with(|node| {
        node.name = rejection.name.clone();
        node.code = Some(rejection.code().into());
        node.reason = Some(rejection.reason());
    })
}

fn write_report(report: &PlacementReport, out: &mut dyn Write) -> io::Result<()> {
    let mut text = Vec::new();
    report.write_xml(Layout::Indented, &mut text);
    out.write_all(&text)
}
