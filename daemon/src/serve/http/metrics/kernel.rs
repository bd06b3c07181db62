//! The metrics of the sections under `<proc>`, which are the kernel's own counters.

use rollcall_schemas::model::{
    Disk, Interface, Loadavg, Meminfo, Mount, Pressure, Proc, Stat, Vmstat,
};
use rollcall_support::exposition::{Exposition, Figure};

use super::series::{PerItem, divided, multiplied};
use crate::answer::SECTOR_BYTES;

const MS_PER_S: f64 = 1e3;
const US_PER_S: f64 = 1e6;

pub(super) fn proc(out: &mut Exposition, proc: &Proc) {
    if let Some(stat) = &proc.stat {
        cpu_times(out, stat);
        scheduler(out, stat);
    }
    if let Some(loadavg) = &proc.loadavg {
        load(out, loadavg);
    }
    if let Some(meminfo) = &proc.meminfo {
        memory(out, meminfo);
    }
    if let Some(vmstat) = &proc.vmstat {
        paging(out, vmstat);
    }
    if let Some(pressure) = &proc.pressure {
        stalls(out, pressure);
    }
    if let Some(net) = &proc.net {
        network(out, &net.interfaces);
    }
    if let Some(diskstats) = &proc.diskstats {
        disks(out, &diskstats.disks);
    }
    if let Some(mounts) = &proc.mounts {
        file_systems(out, &mounts.mounts);
    }
}

fn cpu_times(out: &mut Exposition, stat: &Stat) {
    let Some(ticks_per_s) = stat.ticks_per_s.figure() else {
        return;
    };
    let mut family = out.family("cpu_seconds_total", "Time that a CPU has spent in a mode.");
    for cpu in &stat.cpus {
        let id = cpu.id.map(|id| id.to_string());
        let modes = [
            ("user", cpu.user),
            ("nice", cpu.nice),
            ("system", cpu.system),
            ("idle", cpu.idle),
            ("iowait", cpu.iowait),
            ("irq", cpu.irq),
            ("softirq", cpu.softirq),
            ("steal", cpu.steal),
        ];
        for (mode, ticks) in modes {
            let labels = [("cpu", id.as_deref()), ("mode", Some(mode))];
            family.sample(&labels, divided(ticks, ticks_per_s));
        }
    }
}

fn scheduler(out: &mut Exposition, stat: &Stat) {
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

fn load(out: &mut Exposition, load: &Loadavg) {
    out.single("load1", "The load average over 1 minute.", load.load1);
    out.single("load5", "The load average over 5 minutes.", load.load5);
    out.single("load15", "The load average over 15 minutes.", load.load15);
}

fn memory(out: &mut Exposition, meminfo: &Meminfo) {
    let mut fields = PerItem::new(out, &meminfo.fields, "field", |field| &field.name);
    fields.metric("meminfo_bytes", "A size in /proc/meminfo.", |field| {
        field.bytes
    });
    fields.metric(
        "meminfo_pages",
        "A number of huge pages in /proc/meminfo.",
        |field| field.count,
    );
}

fn paging(out: &mut Exposition, vmstat: &Vmstat) {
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

fn stalls(out: &mut Exposition, pressure: &Pressure) {
    let mut family = out.family(
        "pressure_seconds_total",
        "Time that some or all tasks have waited for a resource.",
    );
    for stall in &pressure.stalls {
        let labels = [
            ("resource", stall.resource.as_deref()),
            ("scope", stall.scope.as_deref()),
        ];
        family.sample(&labels, divided(stall.total_us, US_PER_S));
    }
}

fn network(out: &mut Exposition, interfaces: &[Interface]) {
    let mut devices = PerItem::new(out, interfaces, "device", |device| &device.name);
    devices.metric("network_receive_bytes_total", "Bytes received.", |device| {
        device.rx_bytes
    });
    devices.metric(
        "network_receive_packets_total",
        "Packets received.",
        |device| device.rx_packets,
    );
    devices.metric(
        "network_receive_errors_total",
        "Packets received with errors.",
        |device| device.rx_errors,
    );
    devices.metric(
        "network_receive_drops_total",
        "Packets received and dropped.",
        |device| device.rx_dropped,
    );
    devices.metric("network_transmit_bytes_total", "Bytes sent.", |device| {
        device.tx_bytes
    });
    devices.metric(
        "network_transmit_packets_total",
        "Packets sent.",
        |device| device.tx_packets,
    );
    devices.metric(
        "network_transmit_errors_total",
        "Packets that failed to be sent.",
        |device| device.tx_errors,
    );
    devices.metric(
        "network_transmit_drops_total",
        "Packets dropped before sending.",
        |device| device.tx_dropped,
    );
}

fn disks(out: &mut Exposition, disks: &[Disk]) {
    let mut disks = PerItem::new(out, disks, "device", |disk| &disk.name);
    disks.metric("disk_reads_total", "Reads completed.", |disk| disk.reads);
    disks.metric("disk_read_bytes_total", "Bytes read.", |disk| {
        multiplied(disk.read_sectors, SECTOR_BYTES)
    });
    disks.metric(
        "disk_read_seconds_total",
        "Time spent by all reads.",
        |disk| divided(disk.read_ms, MS_PER_S),
    );
    disks.metric("disk_writes_total", "Writes completed.", |disk| disk.writes);
    disks.metric("disk_written_bytes_total", "Bytes written.", |disk| {
        multiplied(disk.write_sectors, SECTOR_BYTES)
    });
    disks.metric(
        "disk_write_seconds_total",
        "Time spent by all writes.",
        |disk| divided(disk.write_ms, MS_PER_S),
    );
    disks.metric(
        "disk_busy_seconds_total",
        "Time with any request in progress.",
        |disk| divided(disk.busy_ms, MS_PER_S),
    );
    disks.metric("disk_requests_in_flight", "Requests in progress.", |disk| {
        disk.in_flight
    });
}

fn file_systems(out: &mut Exposition, mounts: &[Mount]) {
    let mut mounts = PerItem::new(out, mounts, "mountpoint", |mount| &mount.path);
    mounts.metric(
        "filesystem_responds",
        "Whether a file system answers.",
        |mount| mount.responds,
    );
    mounts.metric(
        "filesystem_read_only",
        "Whether it is mounted read-only.",
        |mount| mount.read_only,
    );
    mounts.metric("filesystem_size_bytes", "Its size.", |mount| {
        mount.total_bytes
    });
    mounts.metric(
        "filesystem_free_bytes",
        "What an ordinary user can still write.",
        |mount| mount.free_bytes,
    );
    mounts.metric(
        "filesystem_free_files",
        "How many more files it can hold.",
        |mount| mount.free_files,
    );
}
