//! The metrics of `status`, `capability` and `availability`.

use rollcall_schemas::model::{
    Availability, Capability, CpuCapability, GpuAvailability, Link, Status,
};
use rollcall_support::exposition::Exposition;

use super::series::{INFO, PerItem, multiplied};

const BYTES_PER_MEGABIT: f64 = 125_000.0;

pub(super) fn status(out: &mut Exposition, status: &Status) {
    out.single(
        "ready",
        "Whether jobs may be placed on the node.",
        status.ready,
    );
    out.single(
        "drained",
        "Whether its owner or nologin has closed the node.",
        is_drained(status),
    );

    let mut family = out.family("check_state", "The verdict of a health check.");
    for check in &status.checks {
        let state = check.state.map(|state| state.as_str());
        family.sample(&[("check", check.name.as_deref()), ("state", state)], INFO);
    }
}

/// `None` if the drain file could not be read, or the whole section is withheld.
fn is_drained(status: &Status) -> Option<bool> {
    let mut gaps = status.unavailable.iter();
    if gaps.any(|gap| matches!(gap.source.as_deref(), Some("drain" | "status"))) {
        return None;
    }
    Some(status.drain.is_some())
}

pub(super) fn capability(out: &mut Exposition, capability: &Capability) {
    if let Some(cpu) = &capability.cpu {
        processor(out, cpu);
    }
    if let Some(memory) = &capability.memory {
        out.single(
            "memory_size_bytes",
            "Memory that the kernel manages.",
            memory.total_bytes,
        );
        out.single(
            "memory_usable_bytes",
            "Memory that jobs may use.",
            memory.usable_bytes,
        );
    }
    if let Some(os) = &capability.os {
        let labels = [
            ("name", os.name.as_deref()),
            ("kernel", os.kernel.as_deref()),
            ("virtualisation", os.virtualisation.as_deref()),
        ];
        let mut family = out.family("os_info", "The distribution and the kernel.");
        family.sample(&labels, INFO);
    }

    let mut links = PerItem::new(out, &capability.links, "link", |link| &link.name);
    links.metric("link_up", "Whether a network link works.", is_up);
    links.metric(
        "link_speed_bytes",
        "The speed of a network link, in bytes a second.",
        |link| multiplied(link.speed_mbit, BYTES_PER_MEGABIT),
    );

    let mut family = out.family("benchmark", "The last result of a benchmark.");
    for result in &capability.benchmarks {
        let labels = [
            ("name", result.name.as_deref()),
            ("unit", result.unit.as_deref()),
        ];
        family.sample(&labels, result.value);
    }

    let mut family = out.family("gpu_memory_size_bytes", "The memory of a GPU.");
    for gpu in &capability.gpus {
        let labels = [
            ("uuid", gpu.uuid.as_deref()),
            ("model", gpu.model.as_deref()),
        ];
        family.sample(&labels, gpu.memory_bytes);
    }

    let mut family = out.family("gpu_benchmark", "The last result of a GPU's benchmark.");
    for gpu in &capability.gpus {
        for result in &gpu.benchmarks {
            let labels = [
                ("uuid", gpu.uuid.as_deref()),
                ("name", result.name.as_deref()),
                ("unit", result.unit.as_deref()),
            ];
            family.sample(&labels, result.value);
        }
    }

    let mut family = out.family("label_info", "A label of the node.");
    for label in &capability.labels {
        let labels = [
            ("name", label.name.as_deref()),
            ("value", label.value.as_deref()),
        ];
        family.sample(&labels, INFO);
    }
}

fn processor(out: &mut Exposition, cpu: &CpuCapability) {
    let labels = [
        ("arch", cpu.arch.as_deref()),
        ("model", cpu.model.as_deref()),
    ];
    let mut family = out.family("cpu_info", "The kind of processor.");
    family.sample(&labels, INFO);

    out.single("cpu_sockets", "Physical packages.", cpu.sockets);
    out.single("cpu_cores", "Physical cores that are online.", cpu.cores);
    out.single("cpu_threads", "Logical CPUs that are online.", cpu.threads);
    out.single(
        "cpu_usable_cores",
        "Physical cores that jobs may use.",
        cpu.usable_cores,
    );
}

/// A working Ethernet link is `up`, and a working InfiniBand port is `active`.
fn is_up(link: &Link) -> Option<bool> {
    match link.state.as_deref()? {
        "unknown" => None,
        "up" | "active" => Some(true),
        _ => Some(false),
    }
}

pub(super) fn availability(out: &mut Exposition, availability: &Availability) {
    out.single(
        "cpu_free_cores",
        "Physical cores that are free.",
        availability.free_cores(),
    );
    out.single(
        "memory_available_bytes",
        "Memory that a new job can take.",
        availability.available_bytes(),
    );

    let mut scratch = PerItem::new(out, &availability.scratch, "path", |scratch| &scratch.path);
    scratch.metric(
        "scratch_free_bytes",
        "Free space in a scratch directory.",
        |scratch| scratch.free_bytes,
    );

    gpus(out, &availability.gpus);
    if availability.claims_age_ms.is_some() {
        claims(out, availability);
    }

    let mut family = out.family("reading", "A number that a probe has read.");
    for reading in &availability.readings {
        let labels = [
            ("name", reading.name.as_deref()),
            ("unit", reading.unit.as_deref()),
        ];
        family.sample(&labels, reading.value);
    }

    if let Some(thermal) = &availability.thermal {
        out.single(
            "cpu_temperature_celsius",
            "The hottest sensor of the processors.",
            thermal.celsius,
        );
        out.single(
            "cpu_throttles_total",
            "Times that a CPU was slowed for heat.",
            thermal.throttle_events,
        );
    }
}

/// The sums of the claims. A series for each claim would be a new one for each job.
fn claims(out: &mut Exposition, availability: &Availability) {
    let claims = &availability.claims;
    let mut cores = 0.0;
    let mut bytes = 0.0;
    for claim in claims {
        cores += f64::from(claim.cores.unwrap_or(0));
        bytes += claim.memory_bytes.unwrap_or(0) as f64;
    }
    out.single(
        "claims",
        "Jobs that hold a claim on the node.",
        Some(claims.len() as u64),
    );
    out.single(
        "cpu_claimed_cores",
        "Physical cores that jobs hold.",
        Some(cores),
    );
    out.single(
        "memory_claimed_bytes",
        "Memory that jobs hold.",
        Some(bytes),
    );

    let mut family = out.family("gpu_claimed", "Whether a job holds a GPU.");
    for gpu in &availability.gpus {
        let Some(uuid) = gpu.uuid.as_deref() else {
            continue;
        };
        let is_claimed = claims.iter().any(|claim| claim.holds_gpu(uuid));
        family.sample(&[("uuid", Some(uuid))], Some(is_claimed));
    }
}

fn gpus(out: &mut Exposition, gpus: &[GpuAvailability]) {
    let mut gpus = PerItem::new(out, gpus, "uuid", |gpu| &gpu.uuid);
    gpus.metric(
        "gpu_memory_free_bytes",
        "The free memory of a GPU.",
        |gpu| gpu.free_bytes,
    );
    gpus.metric(
        "gpu_busy_ratio",
        "The share of time that it is working.",
        |gpu| gpu.busy,
    );
    gpus.metric("gpu_processes", "Compute processes on it.", |gpu| {
        gpu.processes
    });
    gpus.metric("gpu_temperature_celsius", "Its temperature.", |gpu| {
        gpu.celsius
    });
    gpus.metric("gpu_throttled", "Whether it is being slowed.", |gpu| {
        gpu.throttled
    });
    gpus.metric(
        "gpu_errors_total",
        "Its uncorrected memory errors.",
        |gpu| gpu.errors,
    );
}
