//! Finds hardware below what slurm.conf expects of a node.

use rollcall_schemas::model::{Capability, Node, SlurmNode, UnavailableCode};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;

use super::finding::{Finding, Kind};
use super::hardware::{MISSING_CORES, MISSING_GPUS, MISSING_MEMORY};

/// Slurm may know cards of a vendor that Rollcall does not, so this drains no node.
const UNSEEN_GPUS: Kind = Kind::advisory(
    MISSING_GPUS.name,
    "install the vendor's tool; Rollcall sees NVIDIA's and AMD's cards, unless `gpus` is off",
);

pub(super) fn findings(node: &Node) -> Vec<Finding> {
    let (Some(slurm), Some(capability)) = (&node.slurm, &node.capability) else {
        return Vec::new();
    };
    let shortfalls = [
        (MISSING_CORES, missing_cpus(capability, slurm)),
        (MISSING_MEMORY, missing_memory(capability, slurm)),
    ];
    let mut findings = Vec::new();
    for (kind, message) in shortfalls {
        findings.extend(message.map(|message| kind.on(node, message)));
    }
    findings.extend(missing_gpus(node, capability, slurm));
    findings
}

fn missing_cpus(capability: &Capability, slurm: &SlurmNode) -> Option<String> {
    let cpu = capability.cpu.as_ref()?;
    // A config that tells of no threads may count each as a core.
    let (own, expected, unit) = if slurm.threads_per_core > Some(1) && cpu.cores < slurm.cores {
        (cpu.cores?, slurm.cores?, "core")
    } else {
        (cpu.threads?, slurm.cpus?, "CPU")
    };
    let own_text = counted(own.into(), unit);
    (own < expected).then(|| format!("{own_text}, where slurm.conf expects {expected}"))
}

fn missing_memory(capability: &Capability, slurm: &SlurmNode) -> Option<String> {
    let own_mib = capability.memory.as_ref()?.total_bytes? >> 20;
    let expected_mib = slurm.memory_bytes? >> 20;
    // The two may differ by less than a rounded size shows.
    let own = Bytes(own_mib << 20);
    (own_mib < expected_mib).then(|| {
        format!("{own} of memory ({own_mib} MiB), where slurm.conf expects {expected_mib} MiB")
    })
}

fn missing_gpus(node: &Node, capability: &Capability, slurm: &SlurmNode) -> Option<Finding> {
    // Slurm counts each instance of a card that is split.
    if capability.gpus.iter().any(|gpu| gpu.mig == Some(true)) {
        return None;
    }
    let expected = slurm.gpus.filter(|expected| *expected > 0)?;
    let mut gaps = capability.unavailable.iter();
    let has_failed = gaps.any(|gap| gap.is_of_gpus() && gap.code == Some(UnavailableCode::Failed));

    let (count, _free) = node.known_gpus();
    let (kind, own) = match count.map(|count| count as u64) {
        None if has_failed => (MISSING_GPUS, "no GPU answers".into()),
        Some(0) if capability.former_gpus.is_none() => (UNSEEN_GPUS, "no GPU is seen".into()),
        Some(count) if count < expected.into() => (MISSING_GPUS, counted(count, "GPU")),
        _ => return None,
    };
    Some(kind.on(node, format!("{own}, where slurm.conf expects {expected}")))
}
