//! Names the hardware that a node has lost against its own past.

use rollcall_schemas::model::{HardwareLoss, Node};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::{counted, excerpt};

use super::finding::{Finding, Kind};

const HARDWARE_CHANGED: Kind = Kind::suspect(
    "hardware_changed",
    "see `dmesg` and the BMC's log; if the change is meant, run `rollcall health --accept-hardware` \
     on the node",
);

pub(super) fn findings(node: &Node) -> Vec<Finding> {
    let losses = node
        .capability
        .iter()
        .flat_map(|capability| &capability.losses);
    let findings = losses.filter_map(|loss| {
        let mut finding = HARDWARE_CHANGED.on(node, message(loss)?);
        finding.since_unix_s = loss.since_unix_s;
        Some(finding)
    });
    findings.collect()
}

fn message(loss: &HardwareLoss) -> Option<String> {
    let had = loss.had?;
    let has = loss.has?;
    let part = excerpt(&loss.part, 30);
    Some(match part.as_str() {
        "cores" => format!("{}, where it had {had}", counted(has, "core")),
        "gpus" => format!("{}, where it had {had}", counted(has, "GPU")),
        "memory" => format!("{} of memory, where it had {}", Bytes(has), Bytes(had)),
        "ethernet" | "infiniband" if has == 0 => {
            format!("an {part} link of {had} Mbit/s is down or gone")
        }
        "ethernet" | "infiniband" => {
            format!("an {part} link has {has} Mbit/s, where it had {had}")
        }
        _ => format!("{part} is at {has}, where it was at {had}"),
    })
}
