//! What one host's benchmarks have given, for each hardware that the host has had.
//!
//! The serialised types here are version 1 of the stored format. Every later release must read it,
//! so their fields keep their names.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Benchmark, Capability, Fault, Unavailable, UnavailableCode};
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;
const KEPT_RUNS: usize = 10;
const KEPT_MACHINES: usize = 8;
const KEPT_SERIES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    version: u32,
    /// The most recently measured comes first.
    machines: Vec<Machine>,
}

/// What was measured while the host had one hardware.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Machine {
    hardware: Hardware,
    /// By the plug-in's name.
    plugins: BTreeMap<String, Runs>,
    /// By the name of the figure, such as `flops.core`. One plug-in may give many.
    benchmarks: BTreeMap<String, Series>,
    /// By the plug-in's name, the message of a wrong result. It stays until a sound run.
    #[serde(rename = "faults")]
    wrong_results: BTreeMap<String, String>,
}

/// What results depend on. They are not served for other hardware.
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

/// The last values of one figure.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Series {
    unit: Option<String>,
    /// The spread of the newest value.
    spread: Option<f64>,
    last_unix_s: f64,
    /// How long after `last_unix_s` the values are served.
    lifetime_s: u64,
    /// The newest comes first.
    values: Vec<f64>,
}

/// One run of a plug-in, as it is added to a history.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) hardware: Hardware,
    pub(crate) plugin: String,
    pub(crate) lifetime: Duration,
    pub(crate) results: Vec<Benchmark>,
    pub(crate) soundness: Soundness,
}

/// What a run shows of whether the node computes right.
#[derive(Clone)]
pub(crate) enum Soundness {
    Sound,
    /// This holds the message for a person.
    WrongResult(String),
    /// Something else went wrong, so the run does not clear an earlier wrong result.
    Unknown,
}

/// The time of day in seconds since 1970, to the millisecond.
pub(crate) fn unix_s() -> f64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as f64 / 1000.0
}

impl Hardware {
    pub(crate) fn of(capability: &Capability) -> Self {
        let cpu = capability.cpu.as_ref();
        let memory = capability.memory.as_ref();
        Self {
            model: cpu.and_then(|cpu| cpu.model.clone()),
            cores: cpu.and_then(|cpu| cpu.cores),
            threads: cpu.and_then(|cpu| cpu.threads),
            memory_bytes: memory.and_then(|memory| memory.total_bytes),
        }
    }

    /// The memory may differ by 2%, because the kernel keeps a little more or less of it for itself
    /// at each boot.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let own_bytes = self.memory_bytes.unwrap_or(0);
        let other_bytes = other.memory_bytes.unwrap_or(0);
        self.model == other.model
            && self.cores == other.cores
            && self.threads == other.threads
            && own_bytes.abs_diff(other_bytes) <= own_bytes / 50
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

    pub(crate) fn runs(&self, hardware: &Hardware, plugin: &str) -> Option<Runs> {
        self.machine(hardware)?.plugins.get(plugin).copied()
    }

    /// The wrong results that no sound run has cleared, as a reply gives them.
    pub(crate) fn wrong_results(&self, hardware: &Hardware) -> Vec<Unavailable> {
        let Some(machine) = self.machine(hardware) else {
            return Vec::new();
        };
        let mut gaps = Vec::new();
        for (plugin, message) in &machine.wrong_results {
            let mut gap = Unavailable::new(plugin, UnavailableCode::Failed, message);
            gap.fault = Some(Fault::WrongResult);
            gaps.push(gap);
        }
        gaps
    }

    pub(crate) fn add(&mut self, entry: &Entry, now_s: f64) {
        let known = self
            .machines
            .iter()
            .position(|machine| machine.hardware.is_like(&entry.hardware));
        let mut machine = match known {
            Some(index) => self.machines.remove(index),
            None => Machine {
                hardware: entry.hardware.clone(),
                ..Machine::default()
            },
        };
        machine.add(entry, now_s);
        self.machines.insert(0, machine);
        self.machines.truncate(KEPT_MACHINES);
    }
}

impl Machine {
    fn add(&mut self, entry: &Entry, now_s: f64) {
        let runs = self.plugins.entry(entry.plugin.clone()).or_default();
        runs.count = runs.count.saturating_add(1);
        runs.last_unix_s = now_s;

        for result in &entry.results {
            if let Some(name) = &result.name
                && let Some(value) = result.value
            {
                let series = self.benchmarks.entry(name.clone()).or_default();
                series.push(value, &result.unit);
                series.spread = result.spread;
                series.last_unix_s = now_s;
                series.lifetime_s = entry.lifetime.as_secs().max(1);
            }
        }
        // A plug-in that makes up new names at each run must not grow the file for ever.
        if self.benchmarks.len() > KEPT_SERIES {
            self.benchmarks
                .retain(|_, series| series.last_unix_s == now_s);
        }

        match &entry.soundness {
            Soundness::Sound => {
                self.wrong_results.remove(&entry.plugin);
            }
            Soundness::WrongResult(message) => {
                let plugin = entry.plugin.clone();
                self.wrong_results.insert(plugin, message.clone());
            }
            Soundness::Unknown => {}
        }
    }
}

impl Series {
    fn push(&mut self, value: f64, unit: &Option<String>) {
        // Values in another unit cannot be compared with the new one.
        if self.unit != *unit {
            self.unit.clone_from(unit);
            self.values.clear();
        }
        self.values.insert(0, value);
        self.values.truncate(KEPT_RUNS);
    }

    fn is_served(&self, now_s: f64) -> bool {
        !self.values.is_empty() && now_s - self.last_unix_s <= self.lifetime_s as f64
    }

    fn to_benchmark(&self, name: &str, now_s: f64) -> Benchmark {
        let recent: Vec<String> = self.values.iter().map(f64::to_string).collect();
        Benchmark::with(|benchmark| {
            benchmark.name = Some(name.to_owned());
            benchmark.value = self.values.first().copied();
            benchmark.unit = self.unit.clone();
            benchmark.spread = self.spread;
            benchmark.age_s = Some((now_s - self.last_unix_s).max(0.0).floor());
            benchmark.recent = Some(recent.join(" "));
        })
    }
}

/// The figures for this hardware that have not expired, by name. Of a figure that several histories
/// have, the newest series is taken.
pub(crate) fn current_results<'a>(
    histories: impl IntoIterator<Item = &'a History>,
    hardware: &Hardware,
    now_s: f64,
) -> Vec<Benchmark> {
    let machines = histories
        .into_iter()
        .filter_map(|history| history.machine(hardware));

    let mut newest = BTreeMap::<&str, &Series>::new();
    for (name, series) in machines.flat_map(|machine| &machine.benchmarks) {
        if series.is_served(now_s) {
            let known = newest.entry(name).or_insert(series);
            if series.last_unix_s > known.last_unix_s {
                *known = series;
            }
        }
    }
    newest
        .into_iter()
        .map(|(name, series)| series.to_benchmark(name, now_s))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Every later release must read this.
    const VERSION_1: &str = r#"{"version": 1, "machines": [{
        "hardware": {"model": "A", "cores": 2, "threads": 4, "memory_bytes": 1000},
        "faults": {"p": "it exited with code 1: wrong result"},
        "plugins": {"p": {"count": 2, "last_unix_s": 50.0}},
        "benchmarks": {"x": {
            "unit": "GB/s", "spread": 0.5, "last_unix_s": 50.0, "lifetime_s": 100,
            "values": [2.5, 1.0]
        }}
    }]}"#;

    fn version_1() -> History {
        serde_json::from_str(VERSION_1).unwrap()
    }

    fn hardware(memory_bytes: u64) -> Hardware {
        Hardware {
            model: Some("A".into()),
            cores: Some(2),
            threads: Some(4),
            memory_bytes: Some(memory_bytes),
        }
    }

    /// A run of the plug-in `p` that gave `x=3 GB/s`.
    fn entry(memory_bytes: u64, soundness: Soundness) -> Entry {
        let result = Benchmark::with(|benchmark| {
            benchmark.name = Some("x".into());
            benchmark.value = Some(3.0);
            benchmark.unit = Some("GB/s".into());
        });
        Entry {
            hardware: hardware(memory_bytes),
            plugin: "p".into(),
            lifetime: Duration::from_secs(9),
            results: vec![result],
            soundness,
        }
    }

    fn recent(history: &History, memory_bytes: u64, now_s: f64) -> Option<String> {
        let mut results = current_results([history], &hardware(memory_bytes), now_s);
        results.pop()?.recent
    }

    #[test]
    fn version_1_is_written_as_it_was_read() {
        let original: Value = serde_json::from_str(VERSION_1).unwrap();
        assert_eq!(serde_json::to_value(version_1()).unwrap(), original);
    }

    #[test]
    fn results_belong_to_the_hardware_and_expire() {
        let mut history = version_1();
        assert_eq!(recent(&history, 999, 60.0).unwrap(), "2.5 1");
        assert_eq!(recent(&history, 900, 60.0), None);
        assert_eq!(recent(&history, 1000, 151.0), None);

        history.add(&entry(1001, Soundness::Sound), 70.0);
        history.add(&entry(500, Soundness::Sound), 70.0);
        assert_eq!(recent(&history, 1000, 71.0).unwrap(), "3 2.5 1");
        assert_eq!(recent(&history, 500, 71.0).unwrap(), "3");
    }

    #[test]
    fn a_stored_wrong_result_is_a_fault_until_a_sound_run() {
        let mut history = version_1();
        history.add(&entry(1000, Soundness::Unknown), 60.0);
        let gap = &history.wrong_results(&hardware(1000))[0];
        assert_eq!(gap.fault, Some(Fault::WrongResult));
        assert_eq!(gap.code, Some(UnavailableCode::Failed));
        assert_eq!(gap.to_string(), "p: it exited with code 1: wrong result");

        history.add(&entry(1000, Soundness::Sound), 70.0);
        assert_eq!(history.wrong_results(&hardware(1000)), []);
    }
}
