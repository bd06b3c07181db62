//! What the node can do, as its own files describe it.

use rollcall_schemas::model::{
    Capability, CpuCapability, Label, MemoryCapability, Os, Unavailable, UnavailableCode,
};

use super::processor;
use super::usable::{numa_bytes, usable_bytes};
use crate::config::Settings;
use crate::read::sources::cgroup::Limits;
use crate::read::sources::topology::Topology;
use crate::sample::Readings;

/// The capability without what plug-ins and benchmarks add. `previous` is the one before it.
pub(super) fn capability(
    readings: &Readings,
    settings: &Settings,
    previous: &Capability,
) -> Capability {
    let mut capability = Capability::default();
    let gaps = &mut capability.unavailable;
    let topology = readings.topology.required(gaps);
    let limits = readings.cgroup.required(gaps).map(|cgroup| &cgroup.limits);

    let mut cpu = CpuCapability::default();
    if let Some(topology) = topology {
        processor::add_topology(&mut cpu, topology, limits);
        if !topology.has_siblings {
            let reason = "sysfs does not say which CPUs share a core, so each counts as one";
            gaps.push(Unavailable::new(
                "topology",
                UnavailableCode::Failed,
                reason,
            ));
        }
    }
    if let Some(cpuinfo) = readings.cpuinfo.required(gaps) {
        processor::add_cpuinfo(&mut cpu, cpuinfo, previous.cpu.as_ref());
    }
    capability.memory = Some(memory(readings, topology, limits, gaps));

    capability.os = readings.os.required(gaps).cloned();
    if let Some(os) = &mut capability.os {
        correct_virtualisation(os, &cpu);
    }
    capability.cpu = Some(cpu);
    capability.links = readings.links.required(gaps).cloned().unwrap_or_default();
    capability.addresses = readings.address.required(gaps).cloned().unwrap_or_default();

    for (name, value) in &settings.labels {
        capability.labels.push(Label::with(|label| {
            label.name = Some(name.clone());
            label.value = Some(value.clone());
        }));
    }
    capability
}

fn memory(
    readings: &Readings,
    topology: Option<&Topology>,
    limits: Option<&Limits>,
    gaps: &mut Vec<Unavailable>,
) -> MemoryCapability {
    let mut memory = MemoryCapability::default();
    let meminfo = readings.meminfo.required(gaps);
    if let Some(meminfo) = meminfo {
        memory.total_bytes = meminfo.bytes("MemTotal");
        memory.swap_bytes = meminfo.bytes("SwapTotal");
    }
    if let Some(topology) = topology {
        // A kernel without NUMA lists no nodes.
        memory.numa_nodes = Some(topology.numa_nodes.len().max(1) as u32);
        if memory.total_bytes.is_none() {
            memory.total_bytes = numa_bytes(topology, |_| true);
        }
    }

    if let Some(total_bytes) = memory.total_bytes {
        memory.usable_bytes = limits.map(|limits| usable_bytes(total_bytes, limits, topology));
    } else if meminfo.is_some() {
        let reason = "it has no MemTotal";
        gaps.push(Unavailable::new("meminfo", UnavailableCode::Failed, reason));
    }
    memory
}

/// Lets an x86 processor's word on whether it is virtual overrule the firmware's. The firmware
/// names the hypervisor, but a cloud's bare-metal machines have the same firmware.
fn correct_virtualisation(os: &mut Os, cpu: &CpuCapability) {
    let Some(flags) = &cpu.flags else { return };
    let is_x86 = flags.contains("cx8");
    if !is_x86 {
        return;
    }
    if !flags.contains("hypervisor") {
        os.virtualisation = Some("none".into());
    } else if os.virtualisation.is_none() {
        os.virtualisation = Some("other".into());
    }
}
