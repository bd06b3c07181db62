//! What a node lacks that its like nodes have.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Capability, Link, UnavailableCode};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;

use super::peers::{Class, Shape};
use super::{Finding, Kind};

const CORES: Kind = Kind::grave(
    "missing_cores",
    "see `lscpu` for offline CPUs, and the firmware's settings",
);
const MEMORY: Kind = Kind::grave(
    "missing_memory",
    "look for a failed DIMM with `dmidecode -t memory` and in the BMC's log",
);
const GPUS: Kind = Kind::grave(
    "missing_gpus",
    "see `lspci` and `dmesg` for a card that has left the bus",
);
const LINK: Kind = Kind::grave(
    "slow_link",
    "check the cable and the switch's port, with `ethtool` or `ibstat`",
);
const RESTRICTED: Kind = Kind::grave(
    "restricted",
    "look for a CPU quota or a cpuset on the cgroup of its jobs",
);
const KERNEL: Kind = Kind::mild("kernel", "it may have missed an update or a reboot");

/// The value that most nodes have, and how many.
fn majority<T: Ord>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::<T, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let all: usize = counts.values().sum();
    counts
        .into_iter()
        .find(|(_, count)| *count >= 2 && 2 * count > all)
}

fn peers_have(count: usize) -> String {
    format!("where {} have", counted(count as u64, "like node"))
}

/// Links are compared by kind, since their names differ with the slot. One that is down has no speed.
fn link_speed(capability: &Capability, kind: &str) -> Option<u64> {
    let speed = |link: &Link| {
        if matches!(
            link.state.as_deref(),
            Some("down" | "init" | "armed" | "lowerlayerdown")
        ) {
            Some(0)
        } else {
            link.speed_mbit
        }
    };
    let own: Vec<_> = capability
        .links
        .iter()
        .filter(|link| link.kind.as_deref().unwrap_or("ethernet") == kind)
        .collect();
    // An adapter that has left the bus lists no link at all.
    if own.is_empty() && !capability.links.is_empty() {
        Some(0)
    } else {
        own.into_iter().filter_map(speed).max()
    }
}

pub(super) fn findings(class: &Class<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for ((node, capability), (design, count)) in class.nodes.iter().zip(class.design.iter().cycle())
    {
        let (shape, have) = (Shape::of(capability), peers_have(*count));
        for (kind, noun, own, usual) in [
            (CORES, "core", shape.cores, design.cores),
            (GPUS, "GPU", shape.gpus, design.gpus),
        ] {
            let lack = own.zip(usual).filter(|(own, usual)| own < usual);
            findings.extend(lack.map(|(own, usual)| {
                kind.at(node, format!("{}, {have} {usual}", counted(own, noun)))
            }));
        }
        let lack = shape
            .memory_bytes
            .zip(design.memory_bytes)
            .filter(|_| shape.has_less_memory_than(design));
        findings.extend(lack.map(|(own, usual)| {
            MEMORY.at(
                node,
                format!("{} of memory, {have} {}", Bytes(own), Bytes(usual)),
            )
        }));
    }
    for (node, capability) in class
        .nodes
        .iter()
        .filter(|(_, capability)| Shape::of(capability).gpus.is_none())
    {
        let has_failed = capability
            .unavailable
            .iter()
            .any(|gap| gap.is_of_gpus() && gap.code == Some(UnavailableCode::Failed));
        let usual = class.design.and_then(|(design, count)| {
            Some((design.gpus.filter(|gpus| *gpus > 0 && has_failed)?, count))
        });
        findings.extend(usual.map(|(gpus, count)| {
            GPUS.at(
                node,
                format!("no GPU answers, {} {gpus}", peers_have(count)),
            )
        }));
    }
    let whole = class.nodes.iter().filter(|(_, capability)| {
        class
            .design
            .is_none_or(|(design, _)| Shape::of(capability).cores >= design.cores)
    });
    let offers: Vec<_> = whole
        .filter_map(|(node, capability)| Some((node, capability.usable_cores()?)))
        .collect();
    if let Some((usual, count)) = majority(offers.iter().map(|(_, cores)| *cores)) {
        let message = |cores: u32| {
            format!(
                "it offers {} to jobs, {} {usual}",
                counted(cores.into(), "core"),
                peers_have(count)
            )
        };
        findings.extend(
            offers
                .iter()
                .filter(|(_, cores)| *cores < usual)
                .map(|(node, cores)| RESTRICTED.at(node, message(*cores))),
        );
    }
    for kind in ["ethernet", "infiniband"] {
        let speeds = || {
            class
                .nodes
                .iter()
                .filter_map(|(node, capability)| Some((node, link_speed(capability, kind)?)))
        };
        let Some((usual, count)) = majority(speeds().map(|(_, speed)| speed)) else {
            continue;
        };
        findings.extend(
            speeds()
                .filter(|(_, speed)| *speed < usual)
                .map(|(node, speed)| {
                    let state = if speed == 0 {
                        "is down or gone".into()
                    } else {
                        format!("has {speed} Mbit/s")
                    };
                    LINK.at(
                        node,
                        format!(
                            "its fastest {kind} link {state}, {} {usual} Mbit/s",
                            peers_have(count)
                        ),
                    )
                }),
        );
    }
    let kernels = || {
        class
            .nodes
            .iter()
            .filter_map(|(node, capability)| Some((node, capability.os.as_ref()?.kernel.as_ref()?)))
    };
    if let Some((usual, count)) = majority(kernels().map(|(_, kernel)| kernel)) {
        let others = kernels().filter(|(_, kernel)| *kernel != usual);
        findings.extend(others.map(|(node, kernel)| {
            KERNEL.at(
                node,
                format!("kernel {kernel}, {} {usual}", peers_have(count)),
            )
        }));
    }
    findings
}
