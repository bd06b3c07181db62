//! What one host's benchmarks have given, for each hardware that it has had. This is the stored format.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Benchmark, Capability};
use serde::{Deserialize, Serialize};

pub(crate) const VERSION: u32 = 1;
const KEPT_RUNS: usize = 10;
const KEPT_MACHINES: usize = 8;
const KEPT_SERIES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) version: u32,
    /// Newest first.
    machines: Vec<Machine>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Machine {
    hardware: Hardware,
    plugins: BTreeMap<String, Runs>,
    benchmarks: BTreeMap<String, Series>,
    /// By plug-in: a wrong result that it has computed, until its next sound run.
    faults: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hardware {
    model: Option<String>,
    cores: Option<u32>,
    threads: Option<u32>,
    memory_bytes: Option<u64>,
}

/// How often a plug-in has run, and when last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Runs {
    pub(crate) count: u32,
    pub(crate) last_unix_s: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Series {
    unit: Option<String>,
    spread: Option<f64>,
    last_unix_s: f64,
    lifetime_s: u64,
    /// Newest first.
    values: Vec<f64>,
}

pub(crate) fn unix_s() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0.0, |since| since.as_millis() as f64 / 1000.0)
}

impl Hardware {
    pub(crate) fn of(capability: &Capability) -> Self {
        let cpu = capability.cpu.clone().unwrap_or_default();
        let memory_bytes = capability
            .memory
            .as_ref()
            .and_then(|memory| memory.total_bytes);
        Self {
            model: cpu.model,
            cores: cpu.cores,
            threads: cpu.threads,
            memory_bytes,
        }
    }

    /// The kernel keeps a little more or less of the memory at each boot.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|hardware| hardware.memory_bytes.unwrap_or(0));
        (&self.model, self.cores, self.threads) == (&other.model, other.cores, other.threads)
            && a.abs_diff(b) <= a / 50
    }
}

impl Default for History {
    fn default() -> Self {
        Self {
            version: VERSION,
            machines: Vec::new(),
        }
    }
}

impl History {
    fn machine(&self, hardware: &Hardware) -> Option<&Machine> {
        self.machines
            .iter()
            .find(|machine| machine.hardware.is_like(hardware))
    }

    pub(crate) fn faults(
        &self,
        hardware: &Hardware,
    ) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        self.machine(hardware)
            .into_iter()
            .flat_map(|machine| &machine.faults)
    }

    /// For the run that was just added.
    pub(crate) fn set_fault(&mut self, plugin: &str, complaint: Option<&str>) {
        let Some(machine) = self.machines.first_mut() else {
            return;
        };
        match complaint {
            None => _ = machine.faults.remove(plugin),
            Some(fault) if fault.contains("wrong result") => {
                _ = machine.faults.insert(plugin.into(), fault.into())
            }
            Some(_) => {}
        }
    }

    pub(crate) fn runs(&self, hardware: &Hardware, plugin: &str) -> Option<Runs> {
        self.machine(hardware)?.plugins.get(plugin).copied()
    }

    pub(crate) fn add(
        &mut self,
        hardware: &Hardware,
        plugin: &str,
        lifetime: Duration,
        results: &[Benchmark],
        now_s: f64,
    ) {
        let place = self
            .machines
            .iter()
            .position(|machine| machine.hardware.is_like(hardware));
        let new = || Machine {
            hardware: hardware.clone(),
            plugins: BTreeMap::new(),
            benchmarks: BTreeMap::new(),
            faults: BTreeMap::new(),
        };
        let mut machine = place.map_or_else(new, |place| self.machines.remove(place));
        let runs = machine.plugins.entry(plugin.into()).or_default();
        *runs = Runs {
            count: runs.count.saturating_add(1),
            last_unix_s: now_s,
        };
        for (name, value, result) in results
            .iter()
            .filter_map(|result| Some((result.name.clone()?, result.value?, result)))
        {
            let series = machine.benchmarks.entry(name).or_default();
            // Values in another unit cannot be compared.
            let earlier = series
                .values
                .iter()
                .copied()
                .filter(|_| series.unit == result.unit);
            let values = [value].into_iter().chain(earlier).take(KEPT_RUNS).collect();
            *series = Series {
                unit: result.unit.clone(),
                spread: result.spread,
                last_unix_s: now_s,
                lifetime_s: lifetime.as_secs().max(1),
                values,
            };
        }
        if machine.benchmarks.len() > KEPT_SERIES {
            machine
                .benchmarks
                .retain(|_, series| series.last_unix_s == now_s);
        }
        self.machines.insert(0, machine);
        self.machines.truncate(KEPT_MACHINES);
    }
}

/// The newest result of each benchmark in any of the histories, unless it has expired.
pub(crate) fn results<'a>(
    histories: impl Iterator<Item = &'a History>,
    hardware: &Hardware,
    now_s: f64,
) -> Vec<Benchmark> {
    let mut all: Vec<_> = histories
        .filter_map(|history| history.machine(hardware))
        .flat_map(|machine| &machine.benchmarks)
        .collect();
    all.retain(|(_, series)| {
        now_s - series.last_unix_s <= series.lifetime_s as f64 && !series.values.is_empty()
    });
    all.sort_by(|a, b| {
        a.0.cmp(b.0)
            .then(b.1.last_unix_s.total_cmp(&a.1.last_unix_s))
    });
    all.dedup_by_key(|(name, _)| *name);
    let benchmark = |(name, series): (&String, &Series)| {
        Benchmark::with(|b| {
            (b.name, b.value, b.unit, b.spread) = (
                Some(name.clone()),
                series.values.first().copied(),
                series.unit.clone(),
                series.spread,
            );
            b.age_s = Some((now_s - series.last_unix_s).max(0.0).floor());
            b.recent = Some(
                series
                    .values
                    .iter()
                    .map(f64::to_string)
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        })
    };
    all.into_iter().map(benchmark).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hardware(memory_bytes: u64) -> Hardware {
        Hardware {
            model: Some("A".into()),
            cores: Some(2),
            threads: Some(4),
            memory_bytes: Some(memory_bytes),
        }
    }

    /// Every later release must read this.
    const VERSION_1: &str = r#"{"version": 1, "machines": [{
        "hardware": {"model": "A", "cores": 2, "threads": 4, "memory_bytes": 1000},
        "faults": {}, "plugins": {"p": {"count": 2, "last_unix_s": 50.0}},
        "benchmarks": {"x": {"unit": "GB/s", "spread": 0.5, "last_unix_s": 50.0, "lifetime_s": 100, "values": [2.5, 1.0]}}
    }]}"#;

    #[test]
    fn results_belong_to_the_hardware_and_expire() {
        let mut history: History = serde_json::from_str(VERSION_1).unwrap();
        let recent = |history: &History, memory, now_s| {
            results([history].into_iter(), &hardware(memory), now_s)
                .pop()?
                .recent
        };
        assert_eq!(recent(&history, 999, 60.0).unwrap(), "2.5 1");
        assert_eq!(
            [recent(&history, 900, 60.0), recent(&history, 1000, 151.0)],
            [None, None]
        );

        let result = Benchmark::with(|b| {
            (b.name, b.value, b.unit) = (Some("x".into()), Some(3.0), Some("GB/s".into()))
        });
        for memory in [1001, 500] {
            history.add(
                &hardware(memory),
                "p",
                Duration::from_secs(9),
                std::slice::from_ref(&result),
                70.0,
            );
        }
        assert_eq!(
            [
                recent(&history, 1000, 71.0).unwrap(),
                recent(&history, 500, 71.0).unwrap()
            ],
            ["3 2.5 1", "3"]
        );
    }
}
