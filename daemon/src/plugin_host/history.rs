//! What one host's benchmarks have given, for each hardware that the host has had and for each of
//! its GPUs.
//!
//! The serialised types here are version 1 of the stored format. Every later release must read it,
//! so their fields keep their names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{
    Benchmark, Capability, Fault, GpuCapability, Unavailable, UnavailableCode,
};
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;
const KEPT_RUNS: usize = 10;
const KEPT_MACHINES: usize = 8;
const KEPT_GPUS: usize = 128;
const KEPT_SERIES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    version: u32,
    /// The most recently measured comes first.
    machines: Vec<Machine>,
    /// By what [`Subject::Gpu`] holds. The first release knows no such field, and skips it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    gpus: BTreeMap<String, Results>,
}

/// What was measured while the host had one hardware.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Machine {
    hardware: Hardware,
    #[serde(flatten)]
    results: Results,
}

/// What was measured on one machine or one GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Results {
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

/// What a benchmark has measured.
#[derive(Debug, Clone)]
pub(crate) enum Subject {
    Machine(Hardware),
    /// This holds the text that tells the card from all others.
    Gpu(String),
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
    pub(crate) subject: Subject,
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

/// What the benchmark of the GPU at `position` is called, such as `gpu0`. The number is the card's
/// index, unless that does not tell all cards apart, as on a machine with cards of two vendors.
pub(crate) fn benchmark_name(gpus: &[GpuCapability], position: usize) -> String {
    let indices: BTreeSet<_> = gpus.iter().filter_map(|gpu| gpu.index).collect();
    match gpus[position].index {
        Some(index) if indices.len() == gpus.len() => format!("gpu{index}"),
        _ => format!("gpu{position}"),
    }
}

impl Subject {
    /// A card goes by its UUID. If that is a mere number, another card may have it after a change
    /// of hardware, so the model and the slot count too.
    pub(crate) fn of_gpu(gpu: &GpuCapability) -> Self {
        let uuid = gpu.uuid.as_deref().unwrap_or_default();
        if uuid.parse::<u32>().is_err() {
            return Self::Gpu(uuid.into());
        }
        let model = gpu.model.as_deref().unwrap_or_default();
        let address = gpu.pci_address.as_deref().unwrap_or_default();
        Self::Gpu(format!("{uuid} {address} {model}"))
    }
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
            gpus: BTreeMap::new(),
        }
    }
}

impl History {
    fn results(&self, subject: &Subject) -> Option<&Results> {
        match subject {
            Subject::Machine(hardware) => {
                let mut machines = self.machines.iter();
                let machine = machines.find(|machine| machine.hardware.is_like(hardware))?;
                Some(&machine.results)
            }
            Subject::Gpu(id) => self.gpus.get(id),
        }
    }

    pub(crate) fn runs(&self, subject: &Subject, plugin: &str) -> Option<Runs> {
        self.results(subject)?.plugins.get(plugin).copied()
    }

    /// The wrong results that no sound run has cleared, as a reply gives them.
    pub(crate) fn wrong_results(&self, subject: &Subject) -> Vec<Unavailable> {
        let Some(results) = self.results(subject) else {
            return Vec::new();
        };
        let mut gaps = Vec::new();
        for (plugin, message) in &results.wrong_results {
            let mut gap = Unavailable::new(plugin, UnavailableCode::Failed, message);
            gap.fault = Some(Fault::WrongResult);
            gaps.push(gap);
        }
        gaps
    }

    pub(crate) fn add(&mut self, entry: &Entry, now_s: f64) {
        let results = match &entry.subject {
            Subject::Machine(hardware) => self.bring_to_front(hardware),
            Subject::Gpu(id) => self.make_room_for_gpu(id),
        };
        results.add(entry, now_s);
    }

    fn bring_to_front(&mut self, hardware: &Hardware) -> &mut Results {
        let mut machines = self.machines.iter();
        let machine = match machines.position(|machine| machine.hardware.is_like(hardware)) {
            Some(index) => self.machines.remove(index),
            None => Machine {
                hardware: hardware.clone(),
                results: Results::default(),
            },
        };
        self.machines.insert(0, machine);
        self.machines.truncate(KEPT_MACHINES);
        &mut self.machines[0].results
    }

    /// A virtual machine may get other cards at each start, so those measured longest ago go.
    fn make_room_for_gpu(&mut self, id: &str) -> &mut Results {
        if self.gpus.len() >= KEPT_GPUS && !self.gpus.contains_key(id) {
            let last_runs = self.gpus.values().map(Results::last_unix_s);
            let oldest_s = last_runs.fold(f64::INFINITY, f64::min);
            self.gpus
                .retain(|_, results| results.last_unix_s() > oldest_s);
        }
        self.gpus.entry(id.into()).or_default()
    }
}

impl Results {
    fn last_unix_s(&self) -> f64 {
        let last_runs = self.plugins.values().map(|runs| runs.last_unix_s);
        last_runs.fold(0.0, f64::max)
    }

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

/// How many GPUs have figures that have not expired.
pub(crate) fn measured_gpus(histories: &[&History], now_s: f64) -> u32 {
    let mut ids = BTreeSet::new();
    for (id, results) in histories.iter().flat_map(|history| &history.gpus) {
        if results
            .benchmarks
            .values()
            .any(|series| series.is_served(now_s))
        {
            ids.insert(id);
        }
    }
    ids.len() as u32
}

/// The figures for `subject` that have not expired, by name. Of a figure that several histories
/// have, the newest series is taken.
pub(crate) fn current_results(
    histories: &[&History],
    subject: &Subject,
    now_s: f64,
) -> Vec<Benchmark> {
    let all_results = histories
        .iter()
        .filter_map(|history| history.results(subject));

    let mut newest = BTreeMap::<&str, &Series>::new();
    for (name, series) in all_results.flat_map(|results| &results.benchmarks) {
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

    fn hardware(memory_bytes: u64) -> Subject {
        Subject::Machine(Hardware {
            model: Some("A".into()),
            cores: Some(2),
            threads: Some(4),
            memory_bytes: Some(memory_bytes),
        })
    }

    /// A run of the plug-in `p` that gave `x=3 GB/s`.
    fn entry(memory_bytes: u64, soundness: Soundness) -> Entry {
        let result = Benchmark::with(|benchmark| {
            benchmark.name = Some("x".into());
            benchmark.value = Some(3.0);
            benchmark.unit = Some("GB/s".into());
        });
        Entry {
            subject: hardware(memory_bytes),
            plugin: "p".into(),
            lifetime: Duration::from_secs(9),
            results: vec![result],
            soundness,
        }
    }

    fn recent(history: &History, memory_bytes: u64, now_s: f64) -> Option<String> {
        let mut results = current_results(&[history], &hardware(memory_bytes), now_s);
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
    fn a_cards_results_join_an_old_history_and_outlast_a_change_of_the_machine() {
        let card = |uuid: &str, model: &str| {
            Subject::of_gpu(&GpuCapability::with(|gpu| {
                gpu.uuid = Some(uuid.into());
                gpu.model = Some(model.into());
            }))
        };
        let mut history = version_1();
        for subject in [card("GPU-a", "A"), card("0", "A")] {
            let run = entry(0, Soundness::Sound);
            history.add(&Entry { subject, ..run }, 70.0);
        }
        history.add(&entry(500, Soundness::Sound), 70.0);

        let stored = serde_json::to_value(&history).unwrap();
        assert_eq!(stored["version"], 1);
        assert_eq!(stored["gpus"]["GPU-a"]["benchmarks"]["x"]["values"][0], 3.0);
        let history: History = serde_json::from_value(stored).unwrap();
        let count = |subject| current_results(&[&history], &subject, 71.0).len();
        assert_eq!(count(card("GPU-a", "renamed")), 1);
        assert_eq!(count(card("GPU-b", "A")), 0);
        assert_eq!((count(card("0", "A")), count(card("0", "B"))), (1, 0));
        assert_eq!(recent(&history, 1000, 71.0).unwrap(), "2.5 1");
        assert_eq!(measured_gpus(&[&history], 71.0), 2);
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
