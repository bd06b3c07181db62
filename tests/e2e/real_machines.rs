//! Captures of real machines, from hwloc's and node_exporter's tests. They lie in
//! `$ROLLCALL_CAPTURES`.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::process::Command;

use rollcall_schemas::model::{
    Capability, CpuCapability, CpuTimes, Disk, MeminfoField, Proc, Stall, Stat, Vmstat,
};
use rollcall_schemas::text::Bytes;
use rollcall_testbed::{captures, finish};

use crate::fixtures::daemon::{document_once, rollcalld_under};
use crate::fixtures::text::single_spaced;

/// One row of `machines.tsv`, which has what hwloc finds on a machine, by the columns' titles.
struct HwlocRow<'a>(HashMap<&'a str, &'a str>);

impl HwlocRow<'_> {
    /// The value that the machine's files give when they are taken as they stand, where hwloc has
    /// corrected it. Either value is right for Rollcall.
    fn uncorrected(&self, key: &str) -> Option<&str> {
        self.0["plain_sysfs_differs"]
            .split(' ')
            .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    fn is_uncorrected_memory(&self, bytes: &str) -> bool {
        self.uncorrected("proc_memtotal") == Some(bytes)
            || self.uncorrected("node_memtotal") == Some(bytes)
    }

    fn agrees(&self, column: &str, ours: Option<&str>) -> bool {
        let expected = self.0[column];
        if expected.is_empty() {
            return true;
        }
        let Some(ours) = ours else {
            return false;
        };
        match column {
            "mem_total_bytes" | "mem_total_rounded" if self.is_uncorrected_memory(ours) => true,
            "mem_total_rounded" => rounds_to(ours.parse().unwrap(), expected),
            _ => {
                single_spaced(expected) == single_spaced(ours)
                    || self.uncorrected(column) == Some(ours)
            }
        }
    }
}

/// Whether `bytes` is within half a unit of a size such as `16GB`.
fn rounds_to(bytes: u64, size: &str) -> bool {
    let unit = size.trim_start_matches(char::is_numeric);
    let Bytes(unit_bytes) = format!("1{unit}").parse().unwrap();
    let Bytes(size_bytes) = size.parse().unwrap();
    bytes.abs_diff(size_bytes) <= unit_bytes / 2
}

/// The different sizes of the cores' second-level caches, as the table writes them.
fn l2_sizes(cpu: &CpuCapability) -> String {
    let mut sizes: BTreeSet<u64> = cpu
        .classes
        .iter()
        .filter_map(|class| class.l2_bytes)
        .collect();
    sizes.extend(cpu.l2_bytes);
    let sizes: Vec<String> = sizes.iter().map(u64::to_string).collect();
    sizes.join("|")
}

fn as_text(number: Option<impl ToString>) -> Option<String> {
    number.map(|number| number.to_string())
}

/// The columns of the row in which `capability` differs.
fn differences(row: &HwlocRow<'_>, capability: &Capability) -> Vec<String> {
    let cpu = capability.cpu.as_ref().unwrap();
    let memory = capability.memory.as_ref().unwrap();
    let our_columns = [
        ("online_cpus", as_text(cpu.threads)),
        ("cores", as_text(cpu.cores)),
        ("sockets", as_text(cpu.sockets)),
        ("numa_nodes", as_text(memory.numa_nodes)),
        ("l2_bytes", Some(l2_sizes(cpu))),
        ("model_name", cpu.model.clone()),
        ("mem_total_bytes", as_text(memory.total_bytes)),
        ("mem_total_rounded", as_text(memory.total_bytes)),
    ];
    let mut differences = Vec::new();
    for (column, ours) in our_columns {
        if !row.agrees(column, ours.as_deref()) {
            differences.push(format!("{} {column}: {ours:?}", row.0["top"]));
        }
    }
    differences
}

#[test]
fn every_machine_of_hwloc_has_its_topology() {
    let Some(folder) = captures("hwloc") else {
        return;
    };
    let table = fs::read_to_string(folder.join("machines.tsv")).unwrap();
    let (titles, rows) = table.split_once('\n').unwrap();
    assert!(rows.lines().count() > 40);

    let mut wrong = Vec::new();
    for line in rows.lines() {
        let row = HwlocRow(titles.split('\t').zip(line.split('\t')).collect());
        let copy = tempfile::tempdir().unwrap();
        let archive = folder.join(row.0["archive"]);
        finish(
            Command::new("tar")
                .arg("-xjf")
                .arg(archive)
                .current_dir(&copy),
        )
        .success();

        let root = copy.path().join(row.0["top"]);
        let capability = document_once(rollcalld_under(&root)).capability.unwrap();
        wrong.extend(differences(&row, &capability));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

const SECONDS_PER_TICK: f64 = 0.01;
const SECONDS_PER_MS: f64 = 1e-3;
const SECONDS_PER_US: f64 = 1e-6;
const BYTES_PER_SECTOR: f64 = 512.0;

/// Our values, under node_exporter's names and in its units.
#[derive(Default)]
struct NodeExporterSeries(HashMap<String, f64>);

impl NodeExporterSeries {
    fn of(proc: Proc) -> Self {
        let mut series = Self::default();
        let stat = proc.stat.unwrap();
        series.add_stat(&stat);
        for cpu in &stat.cpus {
            series.add_cpu(cpu);
        }
        series.add_vmstat(&proc.vmstat.unwrap());
        for disk in &proc.diskstats.unwrap().disks {
            series.add_disk(disk);
        }
        for field in &proc.meminfo.unwrap().fields {
            series.add_meminfo(field);
        }
        for stall in &proc.pressure.unwrap().stalls {
            series.add_stall(stall);
        }
        let load = proc.loadavg.unwrap();
        series.0.insert("node_load1".into(), load.load1.unwrap());
        series.0.insert("node_load5".into(), load.load5.unwrap());
        series.0.insert("node_load15".into(), load.load15.unwrap());
        series
    }

    fn add_scaled(&mut self, name: &str, value: Option<u64>, factor: f64) {
        if let Some(value) = value {
            self.0.insert(format!("node_{name}"), value as f64 * factor);
        }
    }

    fn add(&mut self, name: &str, value: Option<u64>) {
        self.add_scaled(name, value, 1.0);
    }

    fn add_stat(&mut self, stat: &Stat) {
        self.add("boot_time_seconds", stat.boot_unix_s);
        self.add("context_switches_total", stat.context_switches);
        self.add("forks_total", stat.forks);
        self.add("intr_total", stat.interrupts);
        self.add("procs_blocked", stat.procs_blocked);
        self.add("procs_running", stat.procs_running);
    }

    fn add_cpu(&mut self, cpu: &CpuTimes) {
        let id = cpu.id.unwrap();
        let times = [
            ("cpu", "user", cpu.user),
            ("cpu", "nice", cpu.nice),
            ("cpu", "system", cpu.system),
            ("cpu", "idle", cpu.idle),
            ("cpu", "iowait", cpu.iowait),
            ("cpu", "irq", cpu.irq),
            ("cpu", "softirq", cpu.softirq),
            ("cpu", "steal", cpu.steal),
            ("cpu_guest", "user", cpu.guest),
            ("cpu_guest", "nice", cpu.guest_nice),
        ];
        for (family, mode, ticks) in times {
            let name = format!(r#"{family}_seconds_total{{cpu="{id}",mode="{mode}"}}"#);
            self.add_scaled(&name, ticks, SECONDS_PER_TICK);
        }
    }

    fn add_vmstat(&mut self, vmstat: &Vmstat) {
        self.add("vmstat_oom_kill", vmstat.oom_kill);
        self.add("vmstat_pgfault", vmstat.pgfault);
        self.add("vmstat_pgmajfault", vmstat.pgmajfault);
        self.add("vmstat_pgpgin", vmstat.pgpgin);
        self.add("vmstat_pgpgout", vmstat.pgpgout);
        self.add("vmstat_pswpin", vmstat.pswpin);
        self.add("vmstat_pswpout", vmstat.pswpout);
    }

    fn add_disk(&mut self, disk: &Disk) {
        let device = disk.name.as_ref().unwrap();
        let counters = [
            ("io_now", disk.in_flight, 1.0),
            ("io_time_seconds_total", disk.busy_ms, SECONDS_PER_MS),
            (
                "io_time_weighted_seconds_total",
                disk.weighted_ms,
                SECONDS_PER_MS,
            ),
            ("read_bytes_total", disk.read_sectors, BYTES_PER_SECTOR),
            ("read_time_seconds_total", disk.read_ms, SECONDS_PER_MS),
            ("reads_completed_total", disk.reads, 1.0),
            ("reads_merged_total", disk.reads_merged, 1.0),
            ("write_time_seconds_total", disk.write_ms, SECONDS_PER_MS),
            ("writes_completed_total", disk.writes, 1.0),
            ("writes_merged_total", disk.writes_merged, 1.0),
            ("written_bytes_total", disk.write_sectors, BYTES_PER_SECTOR),
        ];
        for (name, value, factor) in counters {
            self.add_scaled(
                &format!(r#"disk_{name}{{device="{device}"}}"#),
                value,
                factor,
            );
        }
    }

    fn add_meminfo(&mut self, field: &MeminfoField) {
        // `Active(anon)` becomes `Active_anon`.
        let name = field.name.as_ref().unwrap();
        let name = name.replace('(', "_").replace(')', "");
        self.add(&format!("memory_{name}_bytes"), field.bytes);
        self.add(&format!("memory_{name}"), field.count);
    }

    fn add_stall(&mut self, stall: &Stall) {
        let resource = stall.resource.as_ref().unwrap();
        let scope = match stall.scope.as_deref() {
            Some("some") => "waiting",
            _ => "stalled",
        };
        let name = format!("pressure_{resource}_{scope}_seconds_total");
        self.add_scaled(&name, stall.total_us, SECONDS_PER_US);
    }
}

#[test]
fn the_counters_are_those_of_node_exporter() {
    let Some(folder) = captures("node_exporter") else {
        return;
    };
    let ours = NodeExporterSeries::of(document_once(rollcalld_under(&folder)).proc.unwrap());
    let expected = fs::read_to_string(folder.join("expected.prom")).unwrap();
    assert!(expected.lines().count() > 300);

    let mut wrong = Vec::new();
    for line in expected.lines() {
        let (name, value) = line.rsplit_once(' ').unwrap();
        let value: f64 = value.parse().unwrap();
        let differs = ours
            .0
            .get(name)
            .is_none_or(|own| (own - value).abs() > value * 1e-12);
        if differs {
            wrong.push(line);
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
