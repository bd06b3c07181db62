//! Names what `rollcall links` has pinned on a node. That has confirmed it, so one run counts.

use rollcall_links::{LOSSY_FROM, SLOW_UNDER, bit_rate};
use rollcall_schemas::model::{LinkFigures, Node};

use super::finding::{Finding, Kind};

const SLOW_NETWORK: Kind = Kind::suspect(
    "slow_network",
    "check its cable, the switch's port and any shaping; `rollcall links` then clears it",
);
const PACKET_LOSS: Kind = Kind::suspect(
    "packet_loss",
    "see the error counters of its port and the switch's; `rollcall links` then clears it",
);
const MTU: Kind = Kind::suspect(
    "mtu",
    "give its interface and the switch's port the others' MTU; `rollcall links` then clears it",
);

pub(super) fn findings(node: &Node) -> Vec<Finding> {
    match node.capability.as_deref().and_then(LinkFigures::of) {
        Some(figures) => findings_in(node, &figures),
        None => Vec::new(),
    }
}

/// The findings on a `node` whose link has these figures.
pub(crate) fn findings_in(node: &Node, figures: &LinkFigures) -> Vec<Finding> {
    let mut findings = Vec::new();

    let mut slow_ways = Vec::new();
    for (verb, rate) in [
        ("sends", figures.send_bytes_per_s),
        ("receives", figures.receive_bytes_per_s),
    ] {
        if rate < figures.expected_bytes_per_s * SLOW_UNDER {
            slow_ways.push(format!("{verb} {}", bit_rate(rate)));
        }
    }
    if !slow_ways.is_empty() {
        let expected = bit_rate(figures.expected_bytes_per_s);
        let message = format!(
            "it {}, where {expected} are expected",
            slow_ways.join(" and ")
        );
        findings.push(SLOW_NETWORK.on(node, message));
    }

    if figures.loss >= LOSSY_FROM {
        let message = format!("its link loses {:.1}% of the packets", figures.loss * 100.0);
        findings.push(PACKET_LOSS.on(node, message));
    }

    let LinkFigures {
        mtu, expected_mtu, ..
    } = figures;
    if mtu != expected_mtu {
        let message = format!(
            "its link carries packets of {mtu} bytes, where the MTU should be {expected_mtu}"
        );
        findings.push(MTU.on(node, message));
    }
    findings
}
