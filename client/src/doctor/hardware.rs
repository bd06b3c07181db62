//! Finds what a node lacks that its like nodes have.

use std::fmt::Display;

use rollcall_schemas::model::{Capability, Fault, Link, Node, UnavailableCode};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;

use super::finding::{Finding, Kind};
use super::peers::{Class, Design, Member};
use super::statistics::majority;

pub(super) const MISSING_CORES: Kind = Kind::suspect(
    "missing_cores",
    "see `lscpu` for offline CPUs, and the firmware's settings",
);
pub(super) const MISSING_MEMORY: Kind = Kind::suspect(
    "missing_memory",
    "look for a failed DIMM with `dmidecode -t memory` and in the BMC's log",
);
pub(super) const MISSING_GPUS: Kind = Kind::suspect(
    "missing_gpus",
    "see `lspci` and `dmesg` for a card that has left the bus",
);
const SLOW_LINK: Kind = Kind::suspect(
    "slow_link",
    "check the cable and the switch's port, with `ethtool` or `ibstat`",
);
const RESTRICTED: Kind = Kind::suspect(
    "restricted",
    "look for a CPU quota or a cpuset on the cgroup of its jobs",
);
const KERNEL: Kind = Kind::advisory("kernel", "it may have missed an update or a reboot");

/// The states of an Ethernet or InfiniBand link in which it carries nothing.
const DOWN_STATES: [&str; 4] = ["down", "init", "armed", "lowerlayerdown"];

pub(super) fn findings(class: &Class<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(design) = &class.design {
        for member in &class.members {
            findings.extend(missing_cores(member, design));
            findings.extend(missing_gpus(member, design, class));
            findings.extend(missing_memory(member, design));
            findings.extend(silent_gpus(member, design));
        }
    }
    findings.extend(restricted_nodes(class));
    findings.extend(slow_links(class, "ethernet"));
    findings.extend(slow_links(class, "infiniband"));
    findings.extend(odd_kernels(class));
    findings
}

/// Such as `47 cores, where 21 like nodes have 48`.
fn contrast(own: &str, peers: usize, usual: impl Display) -> String {
    let peers = counted(peers as u64, "like node");
    format!("{own}, where {peers} have {usual}")
}

fn missing_cores(member: &Member<'_>, design: &Design) -> Option<Finding> {
    let own = member.shape.cores?;
    let usual = design.shape.cores?;
    if own >= usual {
        return None;
    }
    let message = contrast(&counted(own, "core"), design.count, usual);
    Some(MISSING_CORES.on(member.node, message))
}

fn missing_gpus(member: &Member<'_>, design: &Design, class: &Class<'_>) -> Option<Finding> {
    let own = member.shape.gpus?;
    let usual = design.shape.gpus?;
    if own >= usual || !was_built_with_more_gpus(member, design, class) {
        return None;
    }
    let message = contrast(&counted(own, "GPU"), design.count, usual);
    Some(MISSING_GPUS.on(member.node, message))
}

/// One model of processor is sold with any cards and with none. So a node lacks cards only if it
/// has measured some that are gone, or if a like node has only cards of the same model.
fn was_built_with_more_gpus(member: &Member<'_>, design: &Design, class: &Class<'_>) -> bool {
    let Some(own_card) = member.capability.gpus.first() else {
        return member.capability.former_gpus.is_some();
    };
    let mut complete = class
        .members
        .iter()
        .filter(|peer| peer.shape.gpus == design.shape.gpus);
    complete.any(|peer| {
        let mut its_cards = peer.capability.gpus.iter();
        its_cards.all(|card| card.model == own_card.model)
    })
}

fn missing_memory(member: &Member<'_>, design: &Design) -> Option<Finding> {
    if !member.shape.has_less_memory_than(&design.shape) {
        return None;
    }
    let own = Bytes(member.shape.memory_bytes?);
    let usual = Bytes(design.shape.memory_bytes?);
    let message = contrast(&format!("{own} of memory"), design.count, usual);
    Some(MISSING_MEMORY.on(member.node, message))
}

/// A node whose GPU tool fails has an unknown number of cards. If its like nodes have cards, its
/// own count as missing, unless its bus has none and it has never measured any.
fn silent_gpus(member: &Member<'_>, design: &Design) -> Option<Finding> {
    let usual = design.shape.gpus?;
    let mut gaps = member.capability.unavailable.iter();
    let has_failed = gaps.any(|gap| {
        let may_have_cards =
            gap.fault != Some(Fault::NoGpu) || member.capability.former_gpus.is_some();
        gap.is_of_gpus() && gap.code == Some(UnavailableCode::Failed) && may_have_cards
    });
    if usual == 0 || member.shape.gpus.is_some() || !has_failed {
        return None;
    }
    let message = contrast("no GPU answers", design.count, usual);
    Some(MISSING_GPUS.on(member.node, message))
}

/// The nodes that have all their cores, but offer fewer to jobs than most do.
fn restricted_nodes(class: &Class<'_>) -> Vec<Finding> {
    let design_cores = class.design.and_then(|design| design.shape.cores);
    let offers: Vec<(&Node, u32)> = class
        .members
        .iter()
        .filter(|member| member.shape.cores >= design_cores)
        .filter_map(|member| Some((member.node, member.capability.usable_cores()?)))
        .collect();
    let Some(usual) = majority(offers.iter().map(|(_, cores)| *cores)) else {
        return Vec::new();
    };

    let mut findings = Vec::new();
    for (node, cores) in offers {
        if cores < usual.value {
            let own = format!("it offers {} to jobs", counted(cores.into(), "core"));
            findings.push(RESTRICTED.on(node, contrast(&own, usual.count, usual.value)));
        }
    }
    findings
}

/// Links are compared by kind, because their names depend on the slot.
fn slow_links(class: &Class<'_>, kind: &str) -> Vec<Finding> {
    let speeds: Vec<(&Node, u64)> = class
        .members
        .iter()
        .filter_map(|member| Some((member.node, fastest_link_mbit(member.capability, kind)?)))
        .collect();
    let Some(usual) = majority(speeds.iter().map(|(_, mbit)| *mbit)) else {
        return Vec::new();
    };

    let mut findings = Vec::new();
    for (node, mbit) in speeds {
        if mbit < usual.value {
            let own = match mbit {
                0 => format!("its fastest {kind} link is down or gone"),
                _ => format!("its fastest {kind} link has {mbit} Mbit/s"),
            };
            let message = contrast(&own, usual.count, format!("{} Mbit/s", usual.value));
            findings.push(SLOW_LINK.on(node, message));
        }
    }
    findings
}

fn fastest_link_mbit(capability: &Capability, kind: &str) -> Option<u64> {
    let links: Vec<&Link> = capability
        .links
        .iter()
        .filter(|link| link.kind.as_deref().unwrap_or("ethernet") == kind)
        .collect();
    // An adapter that has left the bus lists no link at all.
    if links.is_empty() && !capability.links.is_empty() {
        return Some(0);
    }
    links.into_iter().filter_map(speed_mbit).max()
}

fn speed_mbit(link: &Link) -> Option<u64> {
    match link.state.as_deref() {
        Some(state) if DOWN_STATES.contains(&state) => Some(0),
        _ => link.speed_mbit,
    }
}

fn odd_kernels(class: &Class<'_>) -> Vec<Finding> {
    let kernels: Vec<(&Node, &str)> = class
        .members
        .iter()
        .filter_map(|member| Some((member.node, kernel_release(member.capability)?)))
        .collect();
    let Some(usual) = majority(kernels.iter().map(|(_, kernel)| *kernel)) else {
        return Vec::new();
    };

    let mut findings = Vec::new();
    for (node, kernel) in kernels {
        if kernel != usual.value {
            let message = contrast(&format!("kernel {kernel}"), usual.count, usual.value);
            findings.push(KERNEL.on(node, message));
        }
    }
    findings
}

fn kernel_release(capability: &Capability) -> Option<&str> {
    capability.os.as_ref()?.kernel.as_deref()
}
