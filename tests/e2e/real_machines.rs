//! Captures of real machines, from hwloc's and node_exporter's tests. They lie in `$ROLLCALL_CAPTURES`.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use rollcall_schemas::model::Capability;
use rollcall_schemas::text::Bytes;
use rollcall_testbed::{captures, finish};

use crate::once;

fn folded(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The columns of `machines.tsv` in which `capability` differs.
fn differences(row: &HashMap<&str, &str>, capability: &Capability) -> Vec<String> {
    let (cpu, memory) = (
        capability.cpu.clone().unwrap(),
        capability.memory.clone().unwrap(),
    );
    let number = |number: Option<u32>| number.map(|number| number.to_string());
    let plain: HashMap<_, _> = row["plain_sysfs_differs"]
        .split(' ')
        .filter_map(|pair| pair.split_once('='))
        .collect();
    let total = memory.total_bytes.map(|bytes| bytes.to_string());
    let is_plain_total = ["proc_memtotal", "node_memtotal"]
        .iter()
        .any(|key| plain.get(key).copied() == total.as_deref());
    let is_near = |rounded: &str| {
        let unit = format!("1{}", rounded.trim_start_matches(char::is_numeric))
            .parse::<Bytes>()
            .unwrap()
            .0;
        memory
            .total_bytes
            .is_some_and(|bytes| bytes.abs_diff(rounded.parse::<Bytes>().unwrap().0) <= unit / 2)
    };
    let mut l2: Vec<_> = cpu
        .classes
        .iter()
        .map(|class| class.l2_bytes)
        .chain([cpu.l2_bytes])
        .flatten()
        .collect();
    l2.sort_unstable();
    l2.dedup();
    let found = [
        ("online_cpus", number(cpu.threads)),
        ("cores", number(cpu.cores)),
        ("sockets", number(cpu.sockets)),
        ("numa_nodes", number(memory.numa_nodes)),
        (
            "l2_bytes",
            Some(l2.iter().map(u64::to_string).collect::<Vec<_>>().join("|")),
        ),
        ("model_name", cpu.model),
        ("mem_total_bytes", total.clone()),
        ("mem_total_rounded", total.clone()),
    ];
    let agrees = |(column, value): &(&str, Option<String>)| match (*column, row[column], value) {
        (_, "", _) => true,
        (_, _, None) => false,
        ("mem_total_bytes" | "mem_total_rounded", ..) if is_plain_total => true,
        ("mem_total_rounded", rounded, _) => is_near(rounded),
        (_, expected, Some(value)) => {
            folded(expected) == folded(value) || plain.get(column) == Some(&&**value)
        }
    };
    found
        .iter()
        .filter(|found| !agrees(found))
        .map(|(column, value)| format!("{} {column}: {value:?}", row["top"]))
        .collect()
}

#[test]
fn every_machine_of_hwloc_has_its_topology() {
    let Some(folder) = captures("hwloc") else {
        return;
    };
    let table = fs::read_to_string(folder.join("machines.tsv")).unwrap();
    let (titles, rows) = table.split_once('\n').unwrap();
    let mut wrong = Vec::new();
    for row in rows.lines() {
        let row: HashMap<_, _> = titles.split('\t').zip(row.split('\t')).collect();
        let copy = tempfile::tempdir().unwrap();
        finish(
            Command::new("tar")
                .arg("-xjf")
                .arg(folder.join(row["archive"]))
                .current_dir(&copy),
        )
        .success();
        wrong.extend(differences(
            &row,
            &once(&copy.path().join(row["top"])).capability.unwrap(),
        ));
    }
    assert!(rows.lines().count() > 40 && wrong.is_empty(), "{wrong:#?}");
}

/// Our values, under node_exporter's names and in its units.
fn as_node_exporter(proc: rollcall_schemas::model::Proc) -> HashMap<String, f64> {
    let mut values = HashMap::new();
    let mut add = |name: &str, value: Option<u64>, factor: f64| {
        values.extend(value.map(|v| (format!("node_{name}"), v as f64 * factor)))
    };
    let (stat, vm) = (proc.stat.unwrap(), proc.vmstat.unwrap());
    for (name, value) in [
        ("boot_time_seconds", stat.boot_unix_s),
        ("context_switches_total", stat.context_switches),
        ("forks_total", stat.forks),
        ("intr_total", stat.interrupts),
        ("procs_blocked", stat.procs_blocked),
        ("procs_running", stat.procs_running),
    ] {
        add(name, value, 1.0);
    }
    let counts = [
        vm.oom_kill,
        vm.pgfault,
        vm.pgmajfault,
        vm.pgpgin,
        vm.pgpgout,
        vm.pswpin,
        vm.pswpout,
    ];
    for (name, count) in "oom_kill pgfault pgmajfault pgpgin pgpgout pswpin pswpout"
        .split(' ')
        .zip(counts)
    {
        add(&format!("vmstat_{name}"), count, 1.0);
    }
    for c in &stat.cpus {
        let ticks = [
            c.user,
            c.nice,
            c.system,
            c.idle,
            c.iowait,
            c.irq,
            c.softirq,
            c.steal,
            c.guest,
            c.guest_nice,
        ];
        for (place, (mode, ticks)) in "user nice system idle iowait irq softirq steal user nice"
            .split(' ')
            .zip(ticks)
            .enumerate()
        {
            let guest = if place < 8 { "" } else { "guest_" };
            add(
                &format!(
                    "cpu_{guest}seconds_total{{cpu=\"{}\",mode=\"{mode}\"}}",
                    c.id.unwrap()
                ),
                ticks,
                0.01,
            );
        }
    }
    for d in &proc.diskstats.unwrap().disks {
        for (name, value, factor) in [
            ("io_now", d.in_flight, 1.0),
            ("io_time_seconds_total", d.busy_ms, 1e-3),
            ("io_time_weighted_seconds_total", d.weighted_ms, 1e-3),
            ("read_bytes_total", d.read_sectors, 512.0),
            ("read_time_seconds_total", d.read_ms, 1e-3),
            ("reads_completed_total", d.reads, 1.0),
            ("reads_merged_total", d.reads_merged, 1.0),
            ("write_time_seconds_total", d.write_ms, 1e-3),
            ("writes_completed_total", d.writes, 1.0),
            ("writes_merged_total", d.writes_merged, 1.0),
            ("written_bytes_total", d.write_sectors, 512.0),
        ] {
            add(
                &format!("disk_{name}{{device=\"{}\"}}", d.name.as_ref().unwrap()),
                value,
                factor,
            );
        }
    }
    for field in &proc.meminfo.unwrap().fields {
        let name = field
            .name
            .as_ref()
            .unwrap()
            .replace('(', "_")
            .replace(')', "");
        add(&format!("memory_{name}_bytes"), field.bytes, 1.0);
        add(&format!("memory_{name}"), field.count, 1.0);
    }
    for stall in &proc.pressure.unwrap().stalls {
        let scope = if stall.scope.as_deref() == Some("some") {
            "waiting"
        } else {
            "stalled"
        };
        add(
            &format!(
                "pressure_{}_{scope}_seconds_total",
                stall.resource.as_ref().unwrap()
            ),
            stall.total_us,
            1e-6,
        );
    }
    let load = proc.loadavg.unwrap();
    values.extend(
        [(1, load.load1), (5, load.load5), (15, load.load15)]
            .map(|(span, load)| (format!("node_load{span}"), load.unwrap())),
    );
    values
}

#[test]
fn the_counters_are_those_of_node_exporter() {
    let Some(folder) = captures("node_exporter") else {
        return;
    };
    let ours = as_node_exporter(once(&folder).proc.unwrap());
    let expected = fs::read_to_string(folder.join("expected.prom")).unwrap();
    let differs = |(name, value): &(&str, &str)| {
        let value: f64 = value.parse().unwrap();
        ours.get(*name)
            .is_none_or(|own| (own - value).abs() > value * 1e-12)
    };
    let wrong: Vec<_> = expected
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap())
        .filter(differs)
        .collect();
    assert!(
        expected.lines().count() > 300 && wrong.is_empty(),
        "{wrong:#?}"
    );
}
