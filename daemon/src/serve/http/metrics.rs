//! A document as Prometheus's metrics, in base units. Rates are left to Prometheus, which has the counters.

use rollcall_schemas::model::{
    Availability, Capability, Document, Proc, Stat, Status, Unavailable,
};
use rollcall_schemas::{Section, Sections};

use rollcall_support::exposition::{Exposition, Figure};

pub(super) const SECTIONS: Sections = Sections::DEFAULT.without(Sections::of(&[
    Section::Identity,
    Section::Time,
    Section::Cpuinfo,
    Section::Version,
    Section::Uptime,
]));

pub(super) fn render(document: &Document) -> String {
    let mut out = Exposition::default();
    out.family("build_info", "The version of the daemon.")
        .sample(&[("version", Some(env!("CARGO_PKG_VERSION")))], Some(true));
    document
        .status
        .iter()
        .for_each(|section| status(&mut out, section));
    document
        .capability
        .iter()
        .for_each(|section| capability(&mut out, section));
    document
        .availability
        .iter()
        .for_each(|section| availability(&mut out, section));
    if let Some(proc) = &document.proc {
        proc.stat.iter().for_each(|section| stat(&mut out, section));
        memory_and_load(&mut out, proc);
        devices(&mut out, proc);
    }
    let status = document
        .status
        .iter()
        .flat_map(|section| &section.unavailable);
    let capability = document
        .capability
        .iter()
        .flat_map(|section| &section.unavailable);
    let availability = document
        .availability
        .iter()
        .flat_map(|section| &section.unavailable);
    let mut family = out.family("source_unavailable", "A source that did not deliver.");
    for Unavailable { source, code, .. } in status.chain(capability).chain(availability) {
        family.sample(
            &[
                ("source", source.as_deref()),
                ("code", code.map(|code| code.as_str())),
            ],
            Some(true),
        );
    }
    out.0
}

fn scaled(value: impl Figure, factor: f64) -> Option<f64> {
    value.figure().map(|value| value * factor)
}

fn divided(value: impl Figure, divisor: f64) -> Option<f64> {
    value.figure().map(|value| value / divisor)
}

fn status(out: &mut Exposition, status: &Status) {
    out.single(
        "ready",
        "Whether jobs may be placed on the node.",
        status.ready,
    );
    out.single(
        "drained",
        "Whether its owner or nologin has closed the node.",
        Some(status.drain.is_some()).filter(|_| {
            !status
                .unavailable
                .iter()
                .any(|gap| matches!(gap.source.as_deref(), Some("drain" | "status")))
        }),
    );
    let mut family = out.family("check_state", "The verdict of a health check.");
    for check in &status.checks {
        family.sample(
            &[
                ("check", check.name.as_deref()),
                ("state", check.state.map(|state| state.as_str())),
            ],
            Some(true),
        );
    }
}

fn capability(out: &mut Exposition, capability: &Capability) {
    if let Some(cpu) = &capability.cpu {
        out.family("cpu_info", "The kind of processor.").sample(
            &[
                ("arch", cpu.arch.as_deref()),
                ("model", cpu.model.as_deref()),
            ],
            Some(true),
        );
        out.single("cpu_sockets", "Physical packages.", cpu.sockets);
        out.single("cpu_cores", "Physical cores that are online.", cpu.cores);
        out.single("cpu_threads", "Logical CPUs that are online.", cpu.threads);
        out.single(
            "cpu_usable_cores",
            "Physical cores that jobs may use.",
            cpu.usable_cores,
        );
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
        out.family("os_info", "The distribution and the kernel.")
            .sample(&labels, Some(true));
    }
    let links = ("link", &capability.links[..]);
    out.each(
        ("link_up", "Whether a network link works."),
        links,
        |link| {
            (
                &link.name,
                link.state
                    .as_deref()
                    .filter(|state| *state != "unknown")
                    .map(|state| matches!(state, "up" | "active")),
            )
        },
    );
    out.each(
        (
            "link_speed_bytes",
            "The speed of a network link, in bytes a second.",
        ),
        links,
        |link| (&link.name, scaled(link.speed_mbit, 125_000.0)),
    );
    let mut family = out.family("benchmark", "The last result of a benchmark.");
    for result in &capability.benchmarks {
        family.sample(
            &[
                ("name", result.name.as_deref()),
                ("unit", result.unit.as_deref()),
            ],
            result.value,
        );
    }
    let mut family = out.family("gpu_memory_size_bytes", "The memory of a GPU.");
    for gpu in &capability.gpus {
        family.sample(
            &[
                ("uuid", gpu.uuid.as_deref()),
                ("model", gpu.model.as_deref()),
            ],
            gpu.memory_bytes,
        );
    }
    let mut family = out.family("label_info", "A label of the node.");
    for label in &capability.labels {
        family.sample(
            &[
                ("name", label.name.as_deref()),
                ("value", label.value.as_deref()),
            ],
            Some(true),
        );
    }
}

fn availability(out: &mut Exposition, availability: &Availability) {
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
    let scratch = ("path", &availability.scratch[..]);
    out.each(
        ("scratch_free_bytes", "Free space in a scratch directory."),
        scratch,
        |scratch| (&scratch.path, scratch.free_bytes),
    );
    let gpus = ("uuid", &availability.gpus[..]);
    out.each(
        ("gpu_memory_free_bytes", "The free memory of a GPU."),
        gpus,
        |gpu| (&gpu.uuid, gpu.free_bytes),
    );
    out.each(
        ("gpu_busy_ratio", "The share of time that it is working."),
        gpus,
        |gpu| (&gpu.uuid, gpu.busy),
    );
    out.each(("gpu_processes", "Compute processes on it."), gpus, |gpu| {
        (&gpu.uuid, gpu.processes)
    });
    out.each(
        ("gpu_temperature_celsius", "Its temperature."),
        gpus,
        |gpu| (&gpu.uuid, gpu.celsius),
    );
    out.each(
        ("gpu_throttled", "Whether it is being slowed."),
        gpus,
        |gpu| (&gpu.uuid, gpu.throttled),
    );
    out.each(
        ("gpu_errors_total", "Its uncorrected memory errors."),
        gpus,
        |gpu| (&gpu.uuid, gpu.errors),
    );
    let mut family = out.family("reading", "A number that a probe has read.");
    for reading in &availability.readings {
        family.sample(
            &[
                ("name", reading.name.as_deref()),
                ("unit", reading.unit.as_deref()),
            ],
            reading.value,
        );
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

fn stat(out: &mut Exposition, stat: &Stat) {
    const MODES: [&str; 8] = [
        "user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal",
    ];
    let ticks_per_s = stat.ticks_per_s.figure().unwrap_or(f64::NAN);
    let mut family = out.family("cpu_seconds_total", "Time that a CPU has spent in a mode.");
    for cpu in &stat.cpus {
        let id = cpu.id.map(|id| id.to_string());
        for (mode, ticks) in MODES.into_iter().zip([
            cpu.user,
            cpu.nice,
            cpu.system,
            cpu.idle,
            cpu.iowait,
            cpu.irq,
            cpu.softirq,
            cpu.steal,
        ]) {
            family.sample(
                &[("cpu", id.as_deref()), ("mode", Some(mode))],
                divided(ticks, ticks_per_s),
            );
        }
    }
    out.single(
        "boot_time_seconds",
        "The time of boot, since 1970.",
        stat.boot_unix_s,
    );
    out.single(
        "context_switches_total",
        "Context switches.",
        stat.context_switches,
    );
    out.single("interrupts_total", "Interrupts.", stat.interrupts);
    out.single("forks_total", "Processes and threads made.", stat.forks);
    out.single("procs_running", "Threads that can run.", stat.procs_running);
    out.single(
        "procs_blocked",
        "Threads that wait for I/O.",
        stat.procs_blocked,
    );
}

fn memory_and_load(out: &mut Exposition, proc: &Proc) {
    if let Some(load) = &proc.loadavg {
        out.single("load1", "The load average over 1 minute.", load.load1);
        out.single("load5", "The load average over 5 minutes.", load.load5);
        out.single("load15", "The load average over 15 minutes.", load.load15);
    }
    if let Some(meminfo) = &proc.meminfo {
        let fields = ("field", &meminfo.fields[..]);
        out.each(
            ("meminfo_bytes", "A size in /proc/meminfo."),
            fields,
            |field| (&field.name, field.bytes),
        );
        out.each(
            ("meminfo_pages", "A number of huge pages in /proc/meminfo."),
            fields,
            |field| (&field.name, field.count),
        );
    }
    if let Some(vmstat) = &proc.vmstat {
        out.single(
            "swapped_in_pages_total",
            "Pages read back from swap.",
            vmstat.pswpin,
        );
        out.single(
            "swapped_out_pages_total",
            "Pages written to swap.",
            vmstat.pswpout,
        );
        out.single("page_faults_total", "Page faults.", vmstat.pgfault);
        out.single(
            "major_page_faults_total",
            "Page faults that waited for a disk.",
            vmstat.pgmajfault,
        );
        out.single(
            "oom_kills_total",
            "Processes killed for lack of memory.",
            vmstat.oom_kill,
        );
    }
    let mut family = out.family(
        "pressure_seconds_total",
        "Time that some or all tasks have waited for a resource.",
    );
    for stall in proc.pressure.iter().flat_map(|pressure| &pressure.stalls) {
        family.sample(
            &[
                ("resource", stall.resource.as_deref()),
                ("scope", stall.scope.as_deref()),
            ],
            divided(stall.total_us, 1e6),
        );
    }
}

fn devices(out: &mut Exposition, proc: &Proc) {
    let net = (
        "device",
        proc.net.as_ref().map_or(&[][..], |net| &net.interfaces),
    );
    out.each(
        ("network_receive_bytes_total", "Bytes received."),
        net,
        |i| (&i.name, i.rx_bytes),
    );
    out.each(
        ("network_receive_packets_total", "Packets received."),
        net,
        |i| (&i.name, i.rx_packets),
    );
    out.each(
        (
            "network_receive_errors_total",
            "Packets received with errors.",
        ),
        net,
        |i| (&i.name, i.rx_errors),
    );
    out.each(
        (
            "network_receive_drops_total",
            "Packets received and dropped.",
        ),
        net,
        |i| (&i.name, i.rx_dropped),
    );
    out.each(("network_transmit_bytes_total", "Bytes sent."), net, |i| {
        (&i.name, i.tx_bytes)
    });
    out.each(
        ("network_transmit_packets_total", "Packets sent."),
        net,
        |i| (&i.name, i.tx_packets),
    );
    out.each(
        (
            "network_transmit_errors_total",
            "Packets that failed to be sent.",
        ),
        net,
        |i| (&i.name, i.tx_errors),
    );
    out.each(
        (
            "network_transmit_drops_total",
            "Packets dropped before sending.",
        ),
        net,
        |i| (&i.name, i.tx_dropped),
    );

    let disks = (
        "device",
        proc.diskstats
            .as_ref()
            .map_or(&[][..], |stats| &stats.disks),
    );
    out.each(("disk_reads_total", "Reads completed."), disks, |d| {
        (&d.name, d.reads)
    });
    out.each(("disk_read_bytes_total", "Bytes read."), disks, |d| {
        (&d.name, scaled(d.read_sectors, 512.0))
    });
    out.each(
        ("disk_read_seconds_total", "Time spent by all reads."),
        disks,
        |d| (&d.name, divided(d.read_ms, 1e3)),
    );
    out.each(("disk_writes_total", "Writes completed."), disks, |d| {
        (&d.name, d.writes)
    });
    out.each(("disk_written_bytes_total", "Bytes written."), disks, |d| {
        (&d.name, scaled(d.write_sectors, 512.0))
    });
    out.each(
        ("disk_write_seconds_total", "Time spent by all writes."),
        disks,
        |d| (&d.name, divided(d.write_ms, 1e3)),
    );
    out.each(
        (
            "disk_busy_seconds_total",
            "Time with any request in progress.",
        ),
        disks,
        |d| (&d.name, divided(d.busy_ms, 1e3)),
    );
    out.each(
        ("disk_requests_in_flight", "Requests in progress."),
        disks,
        |d| (&d.name, d.in_flight),
    );

    let mounts = (
        "mountpoint",
        proc.mounts
            .as_ref()
            .map_or(&[][..], |mounts| &mounts.mounts),
    );
    out.each(
        ("filesystem_responds", "Whether a file system answers."),
        mounts,
        |m| (&m.path, m.responds),
    );
    out.each(
        ("filesystem_read_only", "Whether it is mounted read-only."),
        mounts,
        |m| (&m.path, m.read_only),
    );
    out.each(("filesystem_size_bytes", "Its size."), mounts, |m| {
        (&m.path, m.total_bytes)
    });
    out.each(
        (
            "filesystem_free_bytes",
            "What an ordinary user can still write.",
        ),
        mounts,
        |m| (&m.path, m.free_bytes),
    );
    out.each(
        ("filesystem_free_files", "How many more files it can hold."),
        mounts,
        |m| (&m.path, m.free_files),
    );
}
